#include "samples/cli/labels.h"

#include "engine/file.h"
#include "engine/limits.h"
#include "layers/error.h"
#include "samples/cli/text.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static bool check_count(int found, int classes) {
    return found == classes ||
           tfuse_fail(TFUSE_FAULT_FORMAT, "it has %d labels, but the model has %d classes", found, classes);
}

// Windows PowerShell and Notepad's "Unicode" save UTF-16, behind a byte-order mark.
static bool convert_from_utf16(char **text, size_t *size) {
    size_t room = *size / 2 * 3, rest = *size;
    char *converted = tfuse_allocate(room + 1, 1), *from = *text, *to = converted;
    if (!converted) return false;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (ptrdiff_t)converter != -1;
    bool ok = opened && iconv(converter, &from, &rest, &to, &room) != (size_t)-1;
    if (opened) iconv_close(converter);
    free(*text);
    *text = converted;
    *size = (size_t)(to - converted);
    return ok || tfuse_fail(TFUSE_FAULT_FORMAT, "it cannot be read as UTF-16; save it as UTF-8");
}

static char *trim(char *text) {
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1])) *--end = '\0';
    return text + strspn(text, " \t");
}

static bool split_lines(char *text, label_list *labels) {
    int count = 0;
    for (text = trim(text); *text; count++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
        *end = '\0';
        line = trim(line);
        if (!*line) return tfuse_fail(TFUSE_FAULT_FORMAT, "line %d is blank", count + 1);
        if (count < labels->count) labels->names[count] = line;
    }
    return check_count(count, labels->count);
}

static bool is_digits(const char *text) {
    return text && *text && !text[strspn(text, "0123456789")];
}

static bool index_from_text(const char *text, int classes, int *index) {
    long number = is_digits(text) ? strtol(text, NULL, 10) : classes;
    *index = (int)number;
    return number < classes ||
           tfuse_fail(TFUSE_FAULT_FORMAT, "'%s' is not an index from 0 to %d", text, classes - 1);
}

// An entry is "name" in a list. In a map it is "7": "name", Keras's "7": ["id", "name"], or "name": 7 or "7".
static bool place_entry(const cJSON *entry, int index, label_list *labels) {
    const char *name = entry->string;
    if (name && !is_digits(name) && cJSON_IsString(entry)) {
        if (!index_from_text(entry->valuestring, labels->count, &index)) return tfuse_fail_in("%s", name);
    } else if (name && (!is_digits(name) || cJSON_IsNumber(entry))) {
        if (!tfuse_json_int(entry, name, 0, labels->count - 1, &index)) return false;
    } else {
        if (name && !index_from_text(name, labels->count, &index)) return false;
        bool pair = cJSON_IsArray(entry) && cJSON_GetArraySize(entry) == 2;
        name = tfuse_json_string(pair ? entry->child->next : entry, "a label");
        if (!name) return false;
    }
    if (labels->names[index]) return tfuse_fail(TFUSE_FAULT_FORMAT, "class %d has two labels", index);
    labels->names[index] = name;
    return true;
}

static bool place_entries(label_list *labels) {
    const cJSON *entries = tfuse_json_get(labels->json, "id2label"), *entry; // of a Hugging Face config
    if (!cJSON_IsObject(entries)) entries = labels->json;
    if (!check_count(cJSON_GetArraySize(entries), labels->count)) return false;
    int index = 0;
    cJSON_ArrayForEach(entry, entries) {
        if (!place_entry(entry, index++, labels)) return false;
    }
    return true;
}

// A line such as "[unknown]" is a label, and not the start of a list.
static bool looks_like_json(const char *text) {
    text += strspn(text, " \t\r\n");
    if (*text != '[' && *text != '{') return false;
    return !isalpha((unsigned char)text[1 + strspn(text + 1, " \t\r\n")]);
}

static bool parse(label_list *labels, size_t size, bool named_json) {
    bool utf16 = strncmp(labels->text, "\xff\xfe", 2) == 0 || strncmp(labels->text, "\xfe\xff", 2) == 0;
    if (utf16 && !convert_from_utf16(&labels->text, &size)) return false;
    if (strlen(labels->text) != size || !is_utf8(labels->text))
        return tfuse_fail(TFUSE_FAULT_FORMAT, "it is not UTF-8 text");
    char *text = labels->text + (strncmp(labels->text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    if (!named_json && !looks_like_json(text)) return split_lines(text, labels);
    labels->json = tfuse_json_parse(text, strlen(text));
    return labels->json && place_entries(labels);
}

bool labels_read(const char *path, int classes, label_list *labels) {
    size_t size;
    *labels = (label_list){.count = classes, .text = tfuse_file_read(path, TFUSE_MAX_JSON_BYTES, &size)};
    if (!labels->text) return false;
    labels->names = tfuse_allocate((size_t)classes, sizeof *labels->names);
    bool named_json = ends_with_ignoring_case(path, ".json");
    return (labels->names && parse(labels, size, named_json)) || tfuse_fail_in("%s", path);
}

void labels_free(label_list *labels) {
    free(labels->names);
    free(labels->text);
    cJSON_Delete(labels->json);
}
