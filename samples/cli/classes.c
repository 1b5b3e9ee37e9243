#include "samples/cli/classes.h"

#include "layers/error.h"
#include "samples/cli/labels.h"
#include "samples/cli/memory.h"
#include "samples/cli/model.h"
#include "weights_tools/import.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum { UNKNOWN = -1, AMBIGUOUS = -2, WORDNET_ID_LENGTH = 9 };

// Where two classes share a name, the lower rank has it.
typedef enum { WHOLE_LABEL, FIRST_SYNONYM, OTHER_SYNONYM } name_rank;

struct class_name {
    char *key;
    name_rank rank;
    int index;
};

// "Golden_Retriever" and "golden retriever" are one name.
static char *key_of(const char *name, size_t length) {
    char *key = or_exit(strndup(name, length));
    for (char *c = key; *c; c++) *c = *c == '_' || *c == '-' ? ' ' : (char)tolower((unsigned char)*c);
    return key;
}

static void add_name(class_finder *finder, const char *name, size_t length, name_rank rank, int index) {
    if (finder->count == finder->capacity) {
        finder->capacity = 2 * finder->capacity + 64;
        finder->names = or_exit(realloc(finder->names, (size_t)finder->capacity * sizeof(class_name)));
    }
    finder->names[finder->count++] = (class_name){key_of(name, length), rank, index};
}

// "tabby, tabby cat" answers to each of its parts too.
static void add_label(class_finder *finder, const char *label, int index) {
    add_name(finder, label, strlen(label), WHOLE_LABEL, index);
    for (name_rank rank = FIRST_SYNONYM; *label; rank = OTHER_SYNONYM) {
        size_t length = strcspn(label, ",");
        add_name(finder, label, length, rank, index);
        label += length + strspn(label + length, ", ");
    }
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const class_name *)a)->key, ((const class_name *)b)->key);
}

static int compare_keys_and_ranks(const void *a, const void *b) {
    int order = compare_keys(a, b);
    return order ? order : (int)((const class_name *)a)->rank - (int)((const class_name *)b)->rank;
}

// As timm numbers the folders that it trains on: "class2" before "class10".
static int compare_naturally(const void *a, const void *b) {
    return strverscmp(((const class_name *)a)->key, ((const class_name *)b)->key);
}

static void sort_names(class_finder *finder, int (*compare)(const void *, const void *)) {
    if (finder->names) qsort(finder->names, (size_t)finder->count, sizeof(class_name), compare);
}

static int find_name(const class_finder *finder, const char *name, size_t length) {
    if (!finder->names) return UNKNOWN;
    class_name wanted = {key_of(name, length)};
    const class_name *found =
        bsearch(&wanted, finder->names, (size_t)finder->count, sizeof wanted, compare_keys);
    free(wanted.key);
    if (!found) return UNKNOWN;
    while (found > finder->names && compare_keys(found - 1, found) == 0) found--;
    const class_name *next = found + 1;
    bool shared = next < finder->names + finder->count && compare_keys_and_ranks(found, next) == 0;
    return shared && next->index != found->index ? AMBIGUOUS : found->index;
}

static int find_wordnet_id(const class_finder *finder, const char *name, size_t length) {
    if (!finder->takes_ids || finder->classes != IMAGENET_CLASSES || length < WORDNET_ID_LENGTH)
        return UNKNOWN;
    char id[WORDNET_ID_LENGTH + 1] = {0};
    memcpy(id, name, WORDNET_ID_LENGTH);
    return tfuse_imagenet_class(id);
}

static int class_of_folder(const class_finder *finder, const char *name, size_t length) {
    int index = find_wordnet_id(finder, name, length);
    if (index == UNKNOWN) index = find_name(finder, name, length);
    if (index != UNKNOWN || !finder->takes_ids || strspn(name, "0123456789") != length) return index;
    long number = strtol(name, NULL, 10);
    return number < finder->classes ? (int)number : UNKNOWN;
}

// The longest run of whole words at the start that is a class: "tiger_cat_12.jpg" is no tiger.
static int class_of_file(const class_finder *finder, const char *name) {
    int index = find_wordnet_id(finder, name, strlen(name));
    for (size_t length = strlen(name); index == UNKNOWN && length > 0; length--)
        if (!name[length] || strchr("._- ", name[length]) ||
            (isdigit((unsigned char)name[length]) && isalpha((unsigned char)name[length - 1])))
            index = find_name(finder, name, length);
    return index;
}

int class_of(const class_finder *finder, const char *path) {
    int length = (int)strcspn(path, "/");
    int index = path[length] ? class_of_folder(finder, path, (size_t)length) : class_of_file(finder, path);
    if (index >= 0) return index;
    tfuse_fail(TFUSE_FAULT_FORMAT,
               "'%.*s' names %s of the model's classes; --classes FILE gives your own names", length, path,
               index == AMBIGUOUS ? "several" : "none");
    return -1;
}

static bool list_class_folders(const char *folder, class_finder *found) {
    DIR *listing = opendir(folder);
    if (!listing) return tfuse_fail(TFUSE_FAULT_IO, "cannot open the folder %s: %s", folder, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (entry->d_name[0] != '.' && entry->d_type != DT_REG &&
            fstatat(dirfd(listing), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode))
            add_name(found, entry->d_name, strlen(entry->d_name), WHOLE_LABEL, 0);
    }
    closedir(listing);
    return true;
}

static void use_sorted_folders_if_unknown(class_finder *finder, class_finder *folders) {
    bool all_known = true;
    for (const class_name *each = folders->names; all_known && each < folders->names + folders->count; each++)
        all_known = class_of_folder(finder, each->key, strlen(each->key)) >= 0;
    if (all_known) return;
    say("the %d folders are not named as the model's classes are; taking them in sorted order",
        folders->count);
    sort_names(folders, compare_naturally);
    for (int i = 0; i < folders->count; i++) folders->names[i].index = i;
    sort_names(folders, compare_keys_and_ranks);
    class_finder_free(finder);
    *finder = *folders;
    *folders = (class_finder){0};
}

bool class_finder_create(class_finder *finder, const tfuse_model *model, int classes, const char *folder,
                         const char *names_file) {
    *finder = (class_finder){.classes = classes, .takes_ids = !names_file};
    class_finder folders = {.classes = classes};
    label_list given = {0};
    bool ok =
        list_class_folders(folder, &folders) && (!names_file || labels_read(names_file, classes, &given));
    for (int i = 0; ok && i < classes; i++) {
        const char *label = names_file ? given.names[i] : tfuse_model_label(model, i);
        if (label) add_label(finder, label, i);
    }
    sort_names(finder, compare_keys_and_ranks);
    if (ok && !names_file && folders.count == classes) use_sorted_folders_if_unknown(finder, &folders);
    labels_free(&given);
    class_finder_free(&folders);
    return ok;
}

void class_finder_free(class_finder *finder) {
    for (int i = 0; i < finder->count; i++) free(finder->names[i].key);
    free(finder->names);
}
