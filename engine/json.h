// cJSON without its traps: a parse writes a global, numbers follow the host's locale, look-up ignores case,
// duplicate keys pass, and `valueint` saturates. Parse, print and look up through these calls only.
#ifndef TFUSE_ENGINE_JSON_H
#define TFUSE_ENGINE_JSON_H

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stddef.h>

// One value and nothing but white space after it, within the limits of engine/limits.h. The text needs no
// terminator. Free the result with cJSON_Delete. NULL on failure.
cJSON *tfuse_json_parse(const void *text, size_t size);

// What parsing checks first: size, depth and the number of values.
bool tfuse_json_check_limits(const char *text, size_t size);

// One line of text, for free(). NULL on failure.
char *tfuse_json_print(const cJSON *value);

// The member of exactly this name, or NULL, also if `object` is NULL or no object. Records no failure.
const cJSON *tfuse_json_get(const cJSON *object, const char *key);

// These read a value, which may be NULL, and fail with a message that calls it `what`.
bool tfuse_json_int(const cJSON *value, const char *what, int least, int most, int *result);
bool tfuse_json_size(const cJSON *value, const char *what, size_t most, size_t *result); // up to 2^53
bool tfuse_json_number(const cJSON *value, const char *what, double *result);            // finite
bool tfuse_json_bool(const cJSON *value, const char *what, bool *result);
const char *tfuse_json_string(const cJSON *value, const char *what);
bool tfuse_json_array(const cJSON *value, const char *what, int least, int most, int *length);
bool tfuse_json_ints(const cJSON *value, const char *what, int count, int least, int most, int *results);

// Adds a new value to an object or, with a NULL key, to an array, and returns it. If `parent` or `value` is
// NULL, as after a failed allocation, it frees the value, records that failure and returns NULL.
cJSON *tfuse_json_put(cJSON *parent, const char *key, cJSON *value);
cJSON *tfuse_json_put_object(cJSON *parent, const char *key);
cJSON *tfuse_json_put_array(cJSON *parent, const char *key);
bool tfuse_json_put_ints(cJSON *parent, const char *key, const int *values, int count);
bool tfuse_json_put_number(cJSON *parent, const char *key, double number);
bool tfuse_json_put_string(cJSON *parent, const char *key, const char *text);

#endif
