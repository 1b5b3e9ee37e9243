#include "samples/cli/text.h"

#include "weights_tools/tools.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { INVALID = -1, REPLACEMENT = 0xfffd };

typedef struct {
    int code, bytes;
} character;

static character next_character(const char *text) {
    if ((unsigned char)*text < 0x80) return (character){*text, 1};
    int32_t code;
    int bytes = (int)utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), &code);
    return bytes > 0 ? (character){code, bytes} : (character){INVALID, 1};
}

// Not an escape, a line break or a change of writing direction.
static bool is_harmless(int code) {
    return code >= ' ' && !(code >= 0x7f && code <= 0x9f) && !(code >= 0x2028 && code <= 0x202e) &&
           !(code >= 0x2066 && code <= 0x2069);
}

static bool is_utf8(const char *text) {
    for (character c; *text; text += c.bytes) {
        c = next_character(text);
        if (c.code == INVALID) return false;
    }
    return true;
}

static void print_character(FILE *stream, const char *text, character c) {
    if (is_harmless(c.code))
        fwrite(text, 1, (size_t)c.bytes, stream);
    else
        for (int i = 0; i < c.bytes; i++) fprintf(stream, "\\x%02x", (unsigned char)text[i]);
}

// Prints the ordinary characters that a text starts with, in one call, and returns the rest.
static const char *print_ascii(FILE *stream, const char *text, const char *marks) {
    const char *end = text;
    while (*end >= ' ' && *end <= '~' && !(*marks && strchr(marks, *end))) end++;
    fwrite(text, 1, (size_t)(end - text), stream);
    return end;
}

static int plain_width(const char *text) {
    int columns = 0;
    for (character c; *text; text += c.bytes) {
        c = next_character(text);
        columns += is_harmless(c.code) ? utf8proc_charwidth(c.code) : 4 * c.bytes;
    }
    return columns;
}

// Each of the `marks`, which are ASCII, is written by `format` from its code.
static void print_escaped(FILE *stream, const char *text, const char *marks, const char *format) {
    for (character c; *(text = print_ascii(stream, text, marks)); text += c.bytes) {
        c = next_character(text);
        if (strchr(marks, *text))
            fprintf(stream, format, *text);
        else
            print_character(stream, text, c);
    }
}

int print_plain(FILE *stream, const char *text) {
    print_escaped(stream, text, "", "");
    return plain_width(text);
}

void print_html(FILE *stream, const char *text) {
    print_escaped(stream, text, "<>&\"'", "&#%d;");
}

void print_column(const char *text, int width) {
    int shown = print_plain(stdout, text);
    printf("%*s", shown < width ? width - shown : 1, "");
}

// cJSON has escaped what JSON forbids. It passes on the rest of what harms a terminal, and invalid bytes.
static void print_json_text(const char *json) {
    for (character c; *(json = print_ascii(stdout, json, "")); json += c.bytes) {
        c = next_character(json);
        if (is_harmless(c.code))
            fwrite(json, 1, (size_t)c.bytes, stdout);
        else
            printf("\\u%04x", c.code == INVALID ? REPLACEMENT : c.code);
    }
}

void print_json_string(const char *text) {
    char *json =
        tfuse_json_print(&(cJSON){.type = text ? cJSON_String : cJSON_NULL, .valuestring = (char *)text});
    if (!json) _Exit(report_failure());
    print_json_text(json);
    free(json);
}

void print_json_file(const char *path) {
    fputs("{\"file\":", stdout);
    print_json_string(path);
    if (is_utf8(path)) return;
    fputs(",\"file_hex\":\"",
          stdout); // JSON cannot hold such a name, and a program still needs to find the file
    for (const char *byte = path; *byte; byte++) printf("%02x", (unsigned char)*byte);
    putchar('"');
}

void print_json_line(const char *json) {
    print_json_text(json);
    putchar('\n');
}

void print_csv_field(const char *text) {
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", stdout);
    print_escaped(stdout, text, "\"", "\"%c");
    putchar('"');
}

const char *score_text(float score, bool is_probability, char room[static SCORE_BYTES]) {
    snprintf(room, SCORE_BYTES, is_probability ? "%.1f%%" : "%#.5g", is_probability ? 100.0 * score : score);
    return room;
}

// Later lines are indented, so that a name with a line break in it cannot pass for another message.
void say(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    char *rest = message;
    for (const char *lead = "tensorfuse: "; rest; lead = "  ") {
        fputs(lead, stderr);
        print_plain(stderr, strsep(&rest, "\n"));
        fputc('\n', stderr);
    }
    fflush(stderr);
}

int report_failure(void) {
    say("%s", tfuse_last_error());
    return EXIT_FAILURE;
}

bool ends_with_ignoring_case(const char *text, const char *ending) {
    size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcasecmp(text + length - tail, ending) == 0;
}
