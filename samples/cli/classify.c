#include "samples/cli/model.h"
#include "samples/cli/pipeline.h"
#include "samples/cli/text.h"

#include <limits.h>
#include <string.h>

enum { DEFAULT_TOP = 5 };

static bool print_table_entry(const photo_result *result, void *unused) {
    (void)unused;
    print_plain(stdout, result->path);
    if (result->error) {
        fputs(": error: ", stdout);
        print_plain(stdout, result->error);
    }
    putchar('\n');
    for (int i = 0; !result->error && i < result->top_count; i++) {
        const tfuse_prediction *guess = &result->top[i];
        printf("  %5.1f%%  %5d%s", 100 * guess->probability, guess->index, guess->label ? "  " : "");
        if (guess->label) print_plain(stdout, guess->label);
        putchar('\n');
    }
    return true;
}

static bool print_json_entry(const photo_result *result, void *unused) {
    (void)unused;
    fputs("{\"file\":", stdout);
    print_json_string(result->path);
    if (!is_utf8(result->path)) { // JSON cannot hold such a name, and a program still needs to find the file
        fputs(",\"file_hex\":\"", stdout);
        for (const char *byte = result->path; *byte; byte++) printf("%02x", (unsigned char)*byte);
        putchar('"');
    }
    if (result->error) {
        fputs(",\"error\":", stdout);
        print_json_string(result->error);
        puts("}");
        return true;
    }
    fputs(",\"top\":[", stdout);
    for (int i = 0; i < result->top_count; i++) {
        printf("%s{\"index\":%d,\"label\":", i ? "," : "", result->top[i].index);
        print_json_string(result->top[i].label);
        printf(",\"probability\":%.6g}", result->top[i].probability);
    }
    puts("]}");
    return true;
}

static bool print_csv_entry(const photo_result *result, void *heading_printed) {
    if (!*(bool *)heading_printed) puts("file,rank,index,label,probability,error");
    *(bool *)heading_printed = true;
    if (result->error) {
        print_csv_field(result->path);
        fputs(",,,,,", stdout);
        print_csv_field(result->error);
        putchar('\n');
    }
    for (int i = 0; !result->error && i < result->top_count; i++) {
        print_csv_field(result->path);
        printf(",%d,%d,", i + 1, result->top[i].index);
        if (result->top[i].label) print_csv_field(result->top[i].label);
        printf(",%.6g,\n", result->top[i].probability);
    }
    return true;
}

static int uses_of_standard_input(const path_source *source) {
    int uses = source->list && strcmp(source->list, "-") == 0;
    for (int i = 0; i < source->operand_count; i++) uses += strcmp(source->operands[i], "-") == 0;
    return uses;
}

static int classify(const command_line *line) {
    path_source source = {line->operands + 1, line->operand_count - 1, line->files_from,
                          line->null_separated};
    if (!source.operand_count && !source.list)
        return wrong_usage(&classify_command, "no image or folder is given");
    if (line->json && line->csv) return wrong_usage(&classify_command, "choose one of --json and --csv");
    if (source.null_separated && !source.list)
        return wrong_usage(&classify_command, "--null needs --files-from");
    if (uses_of_standard_input(&source) > 1)
        return wrong_usage(&classify_command, "standard input can be read only once");

    tfuse_model *model = open_model(line, true);
    if (!model) return report_failure();
    bool heading_printed = false;
    result_receiver receiver = {line->json  ? print_json_entry
                                : line->csv ? print_csv_entry
                                            : print_table_entry,
                                &heading_printed, line->top ? line->top : DEFAULT_TOP, .prints = true};
    int status = classify_paths(model, line, &source, &receiver);
    tfuse_model_free(model);
    return status;
}

const command classify_command = {
    "classify",
    "MODEL PATH...",
    "Name what is in photos",
    "A PATH is an image, a folder, which is searched in sorted order, or - for an image on standard\n"
    "input. A bad file gets an error line, the run goes on, and the exit status is 1.\n\n"
    "Examples:\n"
    "  tensorfuse classify mobilenetv2_100.ra_in1k photo.jpg\n"
    "  tensorfuse classify model.tfuse ~/Pictures --top 1 --csv > labels.csv\n"
    "  find . -mtime -1 -type f -print0 | tensorfuse classify model.tfuse --files-from - --null --json\n",
    TAKES_TOP | TAKES_JSON | TAKES_CSV | TAKES_PATH_LIST | TAKES_ORIENTATION | TAKES_BATCH | TAKES_DEVICE |
        TAKES_SIZE | TAKES_PREPROCESSING,
    1,
    INT_MAX,
    classify};
