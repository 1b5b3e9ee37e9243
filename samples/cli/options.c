// Every option of every command: one table drives parsing, help and suggestions.
#include "samples/cli/command.h"
#include "samples/cli/text.h"

#include <ctype.h>
#include <float.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

typedef struct option_info option_info;

struct option_info {
    unsigned groups;
    const char *name, *value; // a switch has no value
    bool (*set)(const option_info *option, const char *text, void *field);
    size_t offset; // of the field in command_line
    const char *help;
    double least, most;
};

// ---- Values

// Reads a whole number, and returns what follows it or NULL.
static const char *scan_int(const char *text, double least, double most, int *result) {
    if (!isdigit((unsigned char)*text)) return NULL;
    char *end;
    long value = strtol(text, &end, 10);
    if ((double)value < least || (double)value > most) return NULL;
    *result = (int)value;
    return end;
}

static bool whole(const option_info *option, const char *text, void *field) {
    const char *end = scan_int(text, option->least, option->most, field);
    return end && !*end;
}

static bool real(const option_info *option, const char *text, void *field) {
    char *end;
    const double value = *(double *)field = strtod(text, &end);
    return !*end && value >= option->least && value <= option->most;
}

// The word's place among the option's "a|b|c", or -1.
static int place_of(const option_info *option, const char *text) {
    const char *choices = option->value;
    for (int index = 0;; index++) {
        size_t length = strcspn(choices, "|[");
        if (strlen(text) == length && strncmp(text, choices, length) == 0) return index;
        if (choices[length] != '|') return -1;
        choices += length + 1;
    }
}

// Any text for a value in capitals, or else one of "a|b|c".
static bool word(const option_info *option, const char *text, void *field) {
    *(const char **)field = text;
    return isupper((unsigned char)*option->value) || place_of(option, text) >= 0;
}

// A switch, or the second of "a|b".
static bool on(const option_info *option, const char *text, void *field) {
    const int place = option->value ? place_of(option, text) : 1;
    *(bool *)field = place == 1;
    return place >= 0;
}

// A switch for the context's flag `least`.
static bool flag(const option_info *option, const char *text, void *field) {
    (void)text;
    *(unsigned *)field |= (unsigned)option->least;
    return true;
}

// Three values, or one that serves all three.
static bool colour(const option_info *option, const char *text, void *field) {
    tfuse_colour *result = field;
    const bool single = !strchr(text, ',');
    for (int c = 0; c < 3; c++) {
        char *end;
        float value = result->values[c] = strtof(text, &end);
        if (end == text || !isfinite(value) || value < option->least) return false;
        if (*end != (single || c == 2 ? '\0' : ',')) return false;
        if (!single) text = end + 1;
    }
    result->given = true;
    return true;
}

static bool fill(const option_info *option, const char *text, void *field) {
    tfuse_settings *settings = field;
    settings->filled = true;
    return whole(option, text, &settings->fill);
}

// Up to `most` of them.
static bool batches(const option_info *option, const char *text, void *field) {
    command_line *line = field;
    for (line->batch_count = 0; line->batch_count < option->most; text++) {
        text = scan_int(text, 1, TFUSE_MAX_BATCH, &line->batches[line->batch_count++]);
        line->context.batch = line->batches[0];
        if (!text || *text != ',') return text && !*text;
    }
    return false;
}

static bool device(const option_info *option, const char *text, void *field) {
    command_line *line = field;
    const char *list = tfuse_after(text, "cuda:");
    const int kind = list ? TFUSE_DEVICE_CUDA : place_of(option, text);
    line->context.device = (tfuse_device_kind)kind;
    line->context.device_index = 0;
    line->gpu_count = list && strcmp(list, "all") == 0 ? EVERY_GPU : 0;
    if (!list || line->gpu_count) return kind >= 0;
    for (; line->gpu_count < MAX_GPUS; list++) {
        list = scan_int(list, option->least, option->most, &line->gpus[line->gpu_count++]);
        line->context.device_index = line->gpus[0];
        if (!list || *list != ',') return list && !*list;
    }
    return false;
}

static bool precision(const option_info *option, const char *text, void *field) {
    *(tfuse_precision *)field = place_of(option, text) ? TFUSE_PRECISION_FP32 : TFUSE_PRECISION_FP16;
    return place_of(option, text) >= 0;
}

static bool decoder(const option_info *option, const char *text, void *field) {
    *(tfuse_decoder_kind *)field = (tfuse_decoder_kind)place_of(option, text);
    return place_of(option, text) >= 0;
}

static bool size(const option_info *option, const char *text, void *field) {
    tfuse_options *context = field;
    text = scan_int(text, option->least, option->most, &context->height);
    context->width = context->height;
    return text && (!*text || (*text == 'x' && whole(option, text + 1, &context->width)));
}

// ---- The table

#define AT(field) offsetof(command_line, field)
enum { WHOLE_LINE = 0, TAKES_MODEL = TAKES_DEVICE | TAKES_COMPRESSION };

static const option_info options[] = {
    {TAKES_OUTPUT, "output", "FILE", word, AT(output), "the file to write; -o for short"},
    {TAKES_FOLDER, "output", "FOLDER", word, AT(output), "the folder to write to; -o for short"},
    {TAKES_LIST, "list", NULL, on, AT(list), "list the architectures that can be pulled"},
    {TAKES_LIST, "refresh", NULL, on, AT(refresh), "download again, even if the model is cached"},
    {TAKES_TOP, "top", "K", whole, AT(top), "classes to show for each image, 1 or more (default 5)", 1,
     TFUSE_MAX_CHANNELS},
    {TAKES_JSON, "json", NULL, on, AT(json), "print JSON, one object a line"},
    {TAKES_CSV, "csv", NULL, on, AT(csv), "print CSV, one row for each class shown"},
    {TAKES_NORMALIZE, "normalize", NULL, on, AT(normalize), "scale each embedding to length 1"},
    {TAKES_BOXES, "confidence", "P", real, AT(confidence),
     "keep boxes at least this sure, 0 to 1 (default 0.25)", 0, 1},
    {TAKES_BOXES, "overlap", "P", real, AT(overlap),
     "the most that boxes of a class share, 0 to 1 (default 0.45)", 0, 1},
    {TAKES_DRAW, "draw", "FOLDER", word, AT(draw), "save each photo there with what was found"},
    {TAKES_PATH_LIST, "files-from", "FILE", word, AT(files_from),
     "read more paths, one a line; - is standard input"},
    {TAKES_PATH_LIST, "null", NULL, on, AT(null_separated),
     "those paths end in a zero byte, as from find -print0"},
    {TAKES_PATH_LIST, "frames", NULL, on, AT(frames), "- is a video, from ffmpeg -f image2pipe -c:v ppm"},
    {TAKES_PATH_LIST, "decoder", "auto|cpu|gpu", decoder, AT(decoder),
     "who decodes JPEG; auto takes the GPU for all but a few photos"},
    {TAKES_CLASSES, "classes", "FILE", word, AT(classes),
     "the folders' names, in the model's order of classes"},
    {TAKES_CLASSES, "report", "FILE", word, AT(report),
     "write an HTML page with the confusions and the worst misses"},
    {TAKES_ORIENTATION, "ignore-orientation", NULL, flag, AT(context.flags),
     "do not turn photos as EXIF says", TFUSE_IGNORE_ORIENTATION},
    {TAKES_TIMING, "profile", NULL, on, AT(profile), "time each launch too"},
    {TAKES_TIMING, "seconds", "S", real, AT(seconds), "time for each batch size, up to 3600 (default 1)",
     DBL_MIN, 3600},
    {TAKES_TIMING, "batch", "N,...", batches, WHOLE_LINE, "up to 32 batch sizes, 1 to 65536 (default 1)", 1,
     MAX_BATCH_SIZES},
    {TAKES_BATCH, "batch", "N", batches, WHOLE_LINE, "images in one pass, 1 to 65536", 1, 1},
    {TAKES_DEVICE, "device", "auto|cpu|cuda[:N,...|:all]", device, WHOLE_LINE,
     "auto takes a GPU if one works (default)", 0, 1 << 16},
    {TAKES_DEVICE, "threads", "N", whole, AT(context.threads), "CPU threads, 1 to 1024 (default: every core)",
     1, TFUSE_MAX_THREADS},
    {TAKES_DEVICE, "precision", "fp16|fp32", precision, AT(context.precision),
     "on a GPU (default fp16); the CPU uses fp32"},
    {TAKES_DEVICE, "no-fusion", NULL, flag, AT(context.flags), "run layer by layer, to compare and debug",
     TFUSE_NO_FUSION},
    {TAKES_DEVICE, "no-dependent-launch", NULL, flag, AT(context.flags),
     "start no GPU kernel before the last has ended", TFUSE_NO_DEPENDENT_LAUNCH},
    {TAKES_MODEL | TAKES_LIST, "arch", "NAME", word, AT(model.architecture),
     "a checkpoint's architecture, where no config.json names it"},
    {TAKES_SIZE, "size", "HxW", size, AT(context), "the input's size, or N for a square; sides of 1 to 16384",
     1, TFUSE_MAX_SIDE},
    {TAKES_PREPROCESSING, "preprocess", "imagenet|inception|unit|bytes|caffe", word, AT(model.preprocess),
     "ImageNet's; -1..1; 0..1; 0..255; BGR less Caffe's mean"},
    {TAKES_PREPROCESSING, "channels", "rgb|bgr|grey", word, AT(model.channels),
     "the order that the model wants, and that of --mean and --std"},
    {TAKES_PREPROCESSING, "mean", "A,B,C", colour, AT(model.mean), "the input is (byte / 255 - mean) / std",
     -FLT_MAX},
    {TAKES_PREPROCESSING, "std", "A,B,C", colour, AT(model.std),
     "each above 0; here and in --mean, one value serves all", FLT_MIN},
    {TAKES_PREPROCESSING, "resize", "N", whole, AT(model.resize),
     "the short side before the crop, 1 to 32768", 1, TFUSE_MAX_RESIZE},
    {TAKES_PREPROCESSING, "interpolation", "bilinear|bicubic|nearest|lanczos", word, AT(model.interpolation),
     "the filter of the resize"},
    {TAKES_PREPROCESSING, "crop", "center|squash|border|corner", word, AT(model.crop),
     "cut, stretch, pad all round, or pad below and to the right"},
    {TAKES_PREPROCESSING, "fill", "BYTE", fill, AT(model), "the padding, 0 to 255 (default: the mean colour)",
     0, 255},
    {TAKES_PREPROCESSING, "scores", "auto|softmax|sigmoid|none|features", word, AT(model.scores),
     "how the output becomes scores, or that it is an embedding"},
    {TAKES_PREPROCESSING, "head", "NAME", word, AT(model.head),
     "the output to use, of a model that has several"},
    {TAKES_BOXES | TAKES_COMPRESSION, "boxes", "yolo|yolov5|yolox", word, AT(model.boxes),
     "a detector's form, where its shape leaves that open"},
    {TAKES_PREPROCESSING, "labels", "FILE", word, AT(model.labels), "class names: lines, CSV, JSON or YAML"},
    {TAKES_COMPRESSION, "weights", "fp32|fp16", on, AT(compression.half_weights),
     "how the file stores them (default fp32)"},
    {TAKES_COMPRESSION, "quantize", "int8", word, AT(quantize),
     "round to 8 bits, wherever that keeps the answers"},
    {TAKES_COMPRESSION, "calibrate", "FOLDER", word, AT(calibrate),
     "for that, about 100 photos like those that the model will see"},
    {TAKES_COMPRESSION, "prune", "FRACTION", real, AT(compression.prune),
     "the share of weights to zero, above 0 and below 1", DBL_MIN, 1 - DBL_EPSILON},
    {TAKES_COMPRESSION, "decouple", "ENERGY", real, AT(compression.decouple),
     "make dense convolutions separable, keeping 0 to 1", DBL_MIN, 1},
    {~0U, "help", NULL, on, AT(help), "show this text"},
};
enum { OPTION_COUNT = sizeof options / sizeof *options };

void print_options(const command *chosen) {
    enum { COLUMN = 30 };
    for (const option_info *option = options; option < options + OPTION_COUNT; option++) {
        if (!(option->groups & chosen->groups)) continue;
        int shown =
            printf("  --%s%s%s", option->name, option->value ? " " : "", option->value ? option->value : "");
        printf("%s%*s%s\n", shown < COLUMN ? "" : "\n", shown < COLUMN ? COLUMN - shown : COLUMN, "",
               option->help);
    }
}

// ---- Parsing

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

// The option that is spelled out as `typed`, or NULL once it has said that there is none. An abbreviation
// would change its meaning when an option is added.
static const option_info *find_option(const command *chosen, const char *typed) {
    const char *name = strcmp(typed, "-h") == 0   ? "help"
                       : strcmp(typed, "-o") == 0 ? "output"
                                                  : tfuse_after(typed, "--");
    tfuse_suggestion closest = {typed};
    for (const option_info *option = options; option < options + OPTION_COUNT; option++) {
        if (!(option->groups & chosen->groups)) continue;
        if (name && strcmp(option->name, name) == 0) return option;
        char spelled[TFUSE_WORD_BYTES];
        snprintf(spelled, sizeof spelled, "--%s", option->name);
        tfuse_suggestion_offer(&closest, spelled);
    }
    if (closest.best[0] && strlen(typed) > 2)
        wrong_usage(chosen, "%s has no option %s; did you mean %s?", chosen->name, typed, closest.best);
    else
        wrong_usage(chosen, "%s has no option %s", chosen->name, typed);
    return NULL;
}

// `attached` is the word as typed, which may hold the value after `=`.
static int take_option(const command *chosen, char *attached, const char *value, command_line *line) {
    const char *typed = strsep(&attached, "=");
    const option_info *option = find_option(chosen, typed);
    if (!option) return EXIT_USAGE;
    if (attached) value = attached;
    if (!option->value && value) return wrong_usage(chosen, "%s takes no value", typed);
    if (option->value && (!value || !*value)) return wrong_usage(chosen, "%s needs %s", typed, option->value);
    if (option->set(option, value, (char *)line + option->offset)) return 0;
    return wrong_usage(chosen, "%s cannot be '%s'; it takes %s: %s", typed, value, option->value,
                       option->help);
}

int parse_command_line(const command *chosen, int count, char **words, command_line *line) {
    enum { OPERAND = 1 };
    *line = (command_line){words, .confidence = 0.25, .overlap = 0.45, .context = {sizeof line->context},
                           .model.say = say};
    struct option known[OPTION_COUNT + 1] = {0}, *next = known;
    for (const option_info *option = options; option < options + OPTION_COUNT; option++)
        if (option->groups & chosen->groups)
            *next++ = (struct option){option->name, option->value ? required_argument : no_argument};

    // With "-", words come in their order, and with ":", getopt says nothing itself.
    for (int at = optind, found;
         !line->help && (found = getopt_long(count, words, "-:ho:", known, NULL)) != -1; at = optind) {
        if (found == OPERAND)
            words[line->operand_count++] = optarg;
        else if (take_option(chosen, words[at], optind == at + 2 ? optarg : NULL, line) != 0)
            return EXIT_USAGE;
    }
    if (line->help) return 0;
    while (optind < count) words[line->operand_count++] = words[optind++];
    if ((line->gpu_count > 1 || line->gpu_count == EVERY_GPU) && !(chosen->groups & TAKES_PATH_LIST))
        return wrong_usage(chosen, "%s runs on one device; the commands that take photos can use several",
                           chosen->name);
    if (line->operand_count < chosen->least_operands) return wrong_usage(chosen, "an argument is missing");
    if (line->operand_count > chosen->most_operands)
        return wrong_usage(chosen, "'%s' is one argument too many", words[chosen->most_operands]);
    return 0;
}
