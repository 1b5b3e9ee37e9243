// Every option of every command: one table drives parsing, help and suggestions.
#include "engine/limits.h"
#include "samples/cli/command.h"
#include "samples/cli/text.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// Reads a whole number, and returns what follows it or NULL.
static const char *scan_int(const char *text, int least, int most, int *result) {
    if (!isdigit((unsigned char)*text)) return NULL;
    char *end;
    long value = strtol(text, &end, 10);
    if (value < least || value > most) return NULL;
    *result = (int)value;
    return end;
}

static bool whole_int(const char *text, int least, int most, int *result) {
    const char *end = scan_int(text, least, most, result);
    return end && !*end;
}

static bool positive_number(const char *text, double most, double *result) {
    char *end;
    *result = strtod(text, &end);
    return !*end && *result > 0 && *result <= most;
}

// The word's place in "a|b|c", or NOT_GIVEN.
static int choice(const char *word, const char *choices) {
    for (int index = 0;; index++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && strncmp(word, choices, length) == 0) return index;
        if (!choices[length]) return NOT_GIVEN;
        choices += length + 1;
    }
}

// Three values, or one that serves all three.
static bool colour(const char *text, float least, colour_option *option) {
    bool single = !strchr(text, ',');
    for (int c = 0; c < 3; c++) {
        char *end;
        float value = option->values[c] = strtof(text, &end);
        if (end == text || !isfinite(value) || value < least) return false;
        if (*end != (single || c == 2 ? '\0' : ',')) return false;
        if (!single) text = end + 1;
    }
    option->given = true;
    return true;
}

typedef enum {
    OUTPUT,
    LIST,
    TOP,
    JSON,
    CSV,
    FILES_FROM,
    NULL_SEPARATED,
    CLASSES,
    IGNORE_ORIENTATION,
    PROFILE,
    SECONDS,
    BATCHES,
    BATCH,
    DEVICE,
    THREADS,
    PRECISION,
    NO_FUSION,
    NO_DEPENDENT_LAUNCH,
    SIZE,
    MEAN,
    STD,
    RESIZE,
    INTERPOLATION,
    CROP,
    LABELS,
    WEIGHTS,
    PRUNE,
    DECOUPLE,
    HELP,
    OPTION_COUNT
} option_id;

typedef struct {
    unsigned group;
    const char *name, *value, *help;
} option_info;

static const option_info options[OPTION_COUNT] = {
    [OUTPUT] = {TAKES_OUTPUT, "--output", "FILE", "the file to write; -o for short"},
    [LIST] = {TAKES_LIST, "--list", NULL, "list the architectures that can be pulled"},
    [TOP] = {TAKES_TOP, "--top", "K", "classes to show for each image, 1 or more (default 5)"},
    [JSON] = {TAKES_JSON, "--json", NULL, "print JSON, one object a line"},
    [CSV] = {TAKES_CSV, "--csv", NULL, "print CSV, one row for each class shown"},
    [FILES_FROM] = {TAKES_PATH_LIST, "--files-from", "FILE",
                    "read more paths, one a line; - is standard input"},
    [NULL_SEPARATED] = {TAKES_PATH_LIST, "--null", NULL,
                        "those paths end in a zero byte, as from find -print0"},
    [CLASSES] = {TAKES_CLASSES, "--classes", "FILE", "the folders' names, in the model's order of classes"},
    [IGNORE_ORIENTATION] = {TAKES_ORIENTATION, "--ignore-orientation", NULL,
                            "do not turn photos as EXIF says"},
    [PROFILE] = {TAKES_TIMING, "--profile", NULL, "time each launch too"},
    [SECONDS] = {TAKES_TIMING, "--seconds", "S", "time for each batch size, up to 3600 (default 1)"},
    [BATCHES] = {TAKES_TIMING, "--batch", "N,...", "up to 32 batch sizes, 1 to 65536 (default 1)"},
    [BATCH] = {TAKES_BATCH, "--batch", "N", "images in one pass, 1 to 65536"},
    [DEVICE] = {TAKES_DEVICE, "--device", "auto|cpu|cuda[:N]", "auto takes a GPU if one works (default)"},
    [THREADS] = {TAKES_DEVICE, "--threads", "N", "CPU threads, 1 to 1024 (default: every core)"},
    [PRECISION] = {TAKES_DEVICE, "--precision", "fp16|fp32", "on a GPU (default fp16); the CPU uses fp32"},
    [NO_FUSION] = {TAKES_DEVICE, "--no-fusion", NULL, "run layer by layer, to compare and debug"},
    [NO_DEPENDENT_LAUNCH] = {TAKES_DEVICE, "--no-dependent-launch", NULL,
                             "start no GPU kernel before the last has ended"},
    [SIZE] = {TAKES_SIZE, "--size", "HxW", "the input's size, or N for a square; sides of 1 to 16384"},
    [MEAN] = {TAKES_PREPROCESSING, "--mean", "R,G,B", "the input is (byte / 255 - mean) / std"},
    [STD] = {TAKES_PREPROCESSING, "--std", "R,G,B", "each above 0; here and in --mean, one value serves all"},
    [RESIZE] = {TAKES_PREPROCESSING, "--resize", "N", "the short side before the crop, 1 to 32768"},
    [INTERPOLATION] = {TAKES_PREPROCESSING, "--interpolation", "bilinear|bicubic",
                       "the filter of the resize"},
    [CROP] = {TAKES_PREPROCESSING, "--crop", "center|squash|border",
              "cut, stretch or pad to the input's shape"},
    [LABELS] = {TAKES_PREPROCESSING, "--labels", "FILE", "class names: one a line, or a JSON list or map"},
    [WEIGHTS] = {TAKES_COMPRESSION, "--weights", "fp32|fp16", "how the file stores them (default fp32)"},
    [PRUNE] = {TAKES_COMPRESSION, "--prune", "FRACTION", "the share of weights to zero, above 0 and below 1"},
    [DECOUPLE] = {TAKES_COMPRESSION, "--decouple", "ENERGY",
                  "make dense convolutions separable, keeping 0 to 1"},
    [HELP] = {~0U, "--help", NULL, "show this text"},
};

static bool set_batches(const char *text, int most, command_line *line) {
    for (line->batch_count = 0; line->batch_count < most; text++) {
        text = scan_int(text, 1, TFUSE_MAX_BATCH, &line->batches[line->batch_count++]);
        line->context.batch = line->batches[0];
        if (!text || *text != ',') return text && !*text;
    }
    return false;
}

static bool set_device(const char *text, tfuse_options *context) {
    context->device_index = 0;
    if (strncmp(text, "cuda:", 5) == 0) {
        context->device = TFUSE_DEVICE_CUDA;
        return whole_int(text + 5, 0, 1 << 16, &context->device_index);
    }
    int kind = choice(text, "auto|cpu|cuda");
    context->device = (tfuse_device_kind)kind;
    return kind != NOT_GIVEN;
}

static bool set_size(const char *text, tfuse_options *context) {
    text = scan_int(text, 1, TFUSE_MAX_SIDE, &context->height);
    context->width = context->height;
    return text && (!*text || (*text == 'x' && whole_int(text + 1, 1, TFUSE_MAX_SIDE, &context->width)));
}

static bool set_option(option_id id, const char *value, command_line *line) {
    int picked = options[id].value ? choice(value, options[id].value) : NOT_GIVEN;
    switch (id) {
    case OUTPUT: line->output = value; break;
    case LIST: line->list = true; break;
    case TOP: return whole_int(value, 1, TFUSE_MAX_CHANNELS, &line->top);
    case JSON: line->json = true; break;
    case CSV: line->csv = true; break;
    case FILES_FROM: line->files_from = value; break;
    case NULL_SEPARATED: line->null_separated = true; break;
    case CLASSES: line->classes = value; break;
    case IGNORE_ORIENTATION: line->context.flags |= TFUSE_IGNORE_ORIENTATION; break;
    case PROFILE: line->profile = true; break;
    case SECONDS: return positive_number(value, 3600, &line->seconds);
    case BATCHES: return set_batches(value, MAX_BATCH_SIZES, line);
    case BATCH: return set_batches(value, 1, line);
    case DEVICE: return set_device(value, &line->context);
    case THREADS: return whole_int(value, 1, TFUSE_MAX_THREADS, &line->context.threads);
    case PRECISION:
        line->context.precision = picked ? TFUSE_PRECISION_FP32 : TFUSE_PRECISION_FP16;
        return picked != NOT_GIVEN;
    case NO_FUSION: line->context.flags |= TFUSE_NO_FUSION; break;
    case NO_DEPENDENT_LAUNCH: line->context.flags |= TFUSE_NO_DEPENDENT_LAUNCH; break;
    case SIZE: return set_size(value, &line->context);
    case MEAN: return colour(value, -FLT_MAX, &line->mean);
    case STD: return colour(value, FLT_MIN, &line->std);
    case RESIZE: return whole_int(value, 1, TFUSE_MAX_RESIZE, &line->resize);
    case INTERPOLATION: line->interpolation = picked; return picked != NOT_GIVEN;
    case CROP: line->crop = picked; return picked != NOT_GIVEN;
    case LABELS: line->labels = value; break;
    case WEIGHTS: line->half_weights = picked == 1; return picked != NOT_GIVEN;
    case PRUNE: return positive_number(value, 1, &line->prune) && line->prune < 1;
    case DECOUPLE: return positive_number(value, 1, &line->decouple);
    default: line->help = true;
    }
    return true;
}

int wrong_usage(const command *chosen, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    say("%s\nusage: tensorfuse %s %s\nhelp:  tensorfuse %s --help", message, chosen->name, chosen->synopsis,
        chosen->name);
    return EXIT_USAGE;
}

// OPTION_COUNT, once it has said so, if the command has no such option.
static option_id find_option(const command *chosen, const char *name) {
    if (strcmp(name, "-h") == 0) return HELP;
    if (strcmp(name, "-o") == 0 && (chosen->groups & TAKES_OUTPUT)) return OUTPUT;
    suggestion closest = {name};
    for (option_id id = 0; id < OPTION_COUNT; id++) {
        if (!(options[id].group & chosen->groups)) continue;
        if (strcmp(options[id].name, name) == 0) return id;
        suggestion_offer(&closest, options[id].name);
    }
    if (closest.best[0] && strlen(name) > 2)
        wrong_usage(chosen, "%s has no option %s; did you mean %s?", chosen->name, name, closest.best);
    else
        wrong_usage(chosen, "%s has no option %s", chosen->name, name);
    return OPTION_COUNT;
}

int parse_command_line(const command *chosen, int count, char **words, command_line *line) {
    *line = (command_line){words, .context = {sizeof line->context}, .interpolation = NOT_GIVEN,
                           .crop = NOT_GIVEN};
    bool options_ended = false;
    for (int i = 0; i < count && !line->help; i++) {
        char *value = words[i];
        if (options_ended || value[0] != '-' || !value[1]) {
            words[line->operand_count++] = value;
            continue;
        }
        options_ended = strcmp(value, "--") == 0;
        if (options_ended) continue;
        const char *name = strsep(&value, "=");
        option_id id = find_option(chosen, name);
        if (id == OPTION_COUNT) return EXIT_USAGE;
        const option_info *option = &options[id];
        if (!option->value && value) return wrong_usage(chosen, "%s takes no value", name);
        if (option->value && !value && i + 1 < count) value = words[++i];
        if (option->value && (!value || !*value))
            return wrong_usage(chosen, "%s needs %s", name, option->value);
        if (!set_option(id, value ? value : "", line))
            return wrong_usage(chosen, "%s cannot be '%s'; it takes %s: %s", name, value, option->value,
                               option->help);
    }
    if (line->help) return 0;
    if (line->operand_count < chosen->least_operands) return wrong_usage(chosen, "an argument is missing");
    if (line->operand_count > chosen->most_operands)
        return wrong_usage(chosen, "'%s' is one argument too many", words[chosen->most_operands]);
    return 0;
}

void print_options(const command *chosen) {
    for (const option_info *option = options; option < options + OPTION_COUNT; option++) {
        if (!(option->group & chosen->groups)) continue;
        int shown = printf("  %s %s", option->name, option->value ? option->value : "");
        printf("%*s%s\n", 36 - shown, "", option->help);
    }
}
