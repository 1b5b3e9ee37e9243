#include "samples/cli/walk.h"

#include "layers/error.h"
#include "samples/cli/memory.h"
#include "samples/cli/text.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct open_folder {
    struct open_folder *parent;
    char *path;
    struct dirent **entries;
    int count, next;
} open_folder;

struct path_walk {
    path_source source;
    int next_operand;
    FILE *list;
    bool list_started;
    open_folder *folder; // the innermost
    void *entered;       // a tsearch tree of the folders seen under the current operand
};

typedef struct {
    dev_t device;
    ino_t inode;
} folder_id;

static int compare_ids(const void *a, const void *b) {
    return memcmp(a, b, sizeof(folder_id));
}

static bool first_visit(path_walk *walk, const struct stat *status) {
    folder_id *id = or_exit(calloc(1, sizeof *id));
    id->device = status->st_dev;
    id->inode = status->st_ino;
    if (*(folder_id **)or_exit(tsearch(id, &walk->entered, compare_ids)) == id) return true;
    free(id);
    return false;
}

static int is_not_dots(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

// Returns whether `found` is something to give the caller: a file, or a folder that cannot be read.
static bool enter_if_folder(path_walk *walk, found_path *found) {
    struct stat status;
    if (stat(found->path, &status) != 0) {
        // In a folder, a broken link is judged by its name. Anything else may be hiding photos.
        if (errno != ENOENT && errno != ELOOP) found->error = errno;
        return true;
    }
    if (!S_ISDIR(status.st_mode)) {
        if (found->kind == PATH_IN_FOLDER && !S_ISREG(status.st_mode)) found->kind = PATH_SPECIAL;
        return true;
    }
    if (!first_visit(walk, &status)) {
        free(found->path);
        return false;
    }
    open_folder folder = {walk->folder, found->path};
    folder.count = scandir(found->path, &folder.entries, is_not_dots, compare_names);
    if (folder.count < 0) {
        found->error = errno;
        return true;
    }
    walk->folder = or_exit(malloc(sizeof folder));
    *walk->folder = folder;
    return false;
}

static void leave_folder(path_walk *walk) {
    open_folder *folder = walk->folder;
    walk->folder = folder->parent;
    while (folder->next < folder->count) free(folder->entries[folder->next++]);
    free(folder->entries);
    free(folder->path);
    free(folder);
    if (walk->folder) return;
    tdestroy(walk->entered, free);
    walk->entered = NULL;
}

static bool take_entry(path_walk *walk, found_path *found) {
    open_folder *folder = walk->folder;
    struct dirent *entry = folder->entries[folder->next++];
    const char *separator = ends_with_ignoring_case(folder->path, "/") ? "" : "/";
    *found = (found_path){or_exit(malloc(strlen(folder->path) + strlen(entry->d_name) + 2)), PATH_IN_FOLDER};
    sprintf(found->path, "%s%s%s", folder->path, separator, entry->d_name);
    bool plain_file = entry->d_type == DT_REG; // which saves a stat for most entries
    free(entry);
    return plain_file || enter_if_folder(walk, found);
}

static void close_list(path_walk *walk) {
    if (walk->list && walk->list != stdin) fclose(walk->list);
    walk->list = NULL;
}

// A line longer than any path means that this is no list, so it ends there.
static bool take_listed(path_walk *walk, found_path *found) {
    char line[PATH_MAX] = "", *start = line;
    size_t length = 0;
    int c, separator = walk->source.null_separated ? '\0' : '\n';
    while ((c = getc(walk->list)) != EOF && c != separator && c != '\0' && length + 1 < sizeof line)
        line[length++] = (char)c;
    int error = ferror(walk->list) ? errno : c != EOF && c != separator && c != '\0' ? ENAMETOOLONG : 0;
    if (c == EOF || error) close_list(walk);
    if (separator == '\n' && length > 0 && line[length - 1] == '\r') length--;
    line[length] = '\0';
    if (!walk->list_started && strncmp(line, "\xef\xbb\xbf", 3) == 0) start += 3;
    walk->list_started = true;
    if (!error && !*start) return false;
    *found = (found_path){or_exit(strdup(error ? walk->source.list : start)), PATH_NAMED, error};
    return error || enter_if_folder(walk, found);
}

static bool take_operand(path_walk *walk, found_path *found) {
    const char *operand = walk->source.operands[walk->next_operand++];
    *found = (found_path){or_exit(strdup(operand)), strcmp(operand, "-") == 0 ? PATH_STDIN : PATH_NAMED};
    return found->kind == PATH_STDIN || enter_if_folder(walk, found);
}

bool walk_next(path_walk *walk, found_path *found) {
    for (bool taken = false; !taken;) {
        if (walk->folder && walk->folder->next == walk->folder->count)
            leave_folder(walk);
        else if (walk->folder)
            taken = take_entry(walk, found);
        else if (walk->next_operand < walk->source.operand_count)
            taken = take_operand(walk, found);
        else if (walk->list)
            taken = take_listed(walk, found);
        else
            return false;
    }
    return true;
}

path_walk *walk_create(const path_source *source) {
    FILE *list = !source->list ? NULL : strcmp(source->list, "-") == 0 ? stdin : fopen(source->list, "re");
    if (source->list && !list) {
        tfuse_fail(TFUSE_FAULT_IO, "cannot open %s: %s", source->list, strerror(errno));
        return NULL;
    }
    path_walk *walk = or_exit(malloc(sizeof *walk));
    *walk = (path_walk){*source, .list = list};
    return walk;
}

void walk_free(path_walk *walk) {
    if (!walk) return;
    while (walk->folder) leave_folder(walk);
    tdestroy(walk->entered, free);
    close_list(walk);
    free(walk);
}

bool named_like_an_image(const char *path) {
    static const char *const endings[] = {".jpg", ".jpeg", ".jpe",  ".jfif", ".png", ".webp", ".bmp",
                                          ".gif", ".heic", ".heif", ".avif", ".tif", ".tiff", ".jxl"};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (strncmp(name, "._", 2) == 0) return false; // macOS keeps a file's attributes under such a name
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (ends_with_ignoring_case(name, endings[i])) return true;
    return false;
}
