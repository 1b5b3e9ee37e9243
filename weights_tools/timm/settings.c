#include "weights_tools/timm/builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_REFERENCES = 4 };

static const cJSON *look_up(const tfuse_builder *b, int first_scope, const char *key) {
    const cJSON *value = NULL;
    for (int scope = first_scope; !value && scope < TFUSE_SCOPES; scope++)
        value = tfuse_json_get(b->scopes[scope], key);
    return value;
}

// What "name" or "name[index]" stands for.
static const cJSON *follow(const tfuse_builder *b, const char *reference) {
    char key[TFUSE_NAME_BYTES] = "";
    size_t length = strcspn(reference, "[");
    if (length >= sizeof key) return NULL;
    memcpy(key, reference, length);
    const cJSON *value = look_up(b, TFUSE_SCOPE_STAGE + 1, key);
    if (!reference[length]) return value;
    long index = strtol(reference + length + 1, NULL, 10);
    bool inside = cJSON_IsArray(value) && index >= 0 && index < cJSON_GetArraySize(value);
    return inside ? cJSON_GetArrayItem(value, (int)index) : NULL;
}

const cJSON *tfuse_setting(tfuse_builder *b, const char *key) {
    const cJSON *value = b->failed ? NULL : look_up(b, TFUSE_SCOPE_STAGE, key);
    for (int depth = 0; value && cJSON_IsString(value) && value->valuestring[0] == '$'; depth++) {
        const char *reference = value->valuestring + 1;
        value = depth < MAX_REFERENCES ? follow(b, reference) : NULL;
        if (!value)
            b->failed = !tfuse_fail(TFUSE_FAULT_FORMAT, "%s needs %s, which has no value", key, reference);
    }
    return cJSON_IsNull(value) ? NULL : value;
}

int tfuse_setting_int(tfuse_builder *b, const char *key, int fallback, int least, int most) {
    const cJSON *value = tfuse_setting(b, key);
    int result = fallback;
    if (value && !tfuse_json_int(value, key, least, most, &result)) b->failed = true;
    return b->failed ? fallback : result;
}

double tfuse_setting_number(tfuse_builder *b, const char *key, double fallback, double most) {
    const cJSON *value = tfuse_setting(b, key);
    double result = fallback;
    if (value && !tfuse_json_number(value, key, &result)) b->failed = true;
    if (!b->failed && (result < 0 || result > most))
        b->failed = !tfuse_fail(TFUSE_FAULT_FORMAT, "%s is %g, and must be from 0 to %g", key, result, most);
    return b->failed ? fallback : result;
}

bool tfuse_setting_flag(tfuse_builder *b, const char *key, bool fallback) {
    const cJSON *value = tfuse_setting(b, key);
    bool result = fallback;
    if (value && !tfuse_json_bool(value, key, &result)) b->failed = true;
    return result;
}

const char *tfuse_setting_text(tfuse_builder *b, const char *key, const char *fallback) {
    const cJSON *value = tfuse_setting(b, key);
    const char *result = value ? tfuse_json_string(value, key) : fallback;
    if (value && !result) b->failed = true;
    return b->failed ? fallback : result;
}

tfuse_activation tfuse_setting_activation(tfuse_builder *b, const char *key, const char *fallback) {
    static const struct {
        const char *name; // timm's
        tfuse_activation activation;
    } known[] = {
        {"identity", {TFUSE_IDENTITY}},
        {"relu", {TFUSE_CLAMP, 0, INFINITY}},
        {"relu6", {TFUSE_CLAMP, 0, 6}},
        {"leaky_relu", {TFUSE_LEAKY_RELU, 0.01F}},
        {"silu", {TFUSE_SILU}},
        {"swish", {TFUSE_SILU}},
        {"gelu", {TFUSE_GELU}},
        {"gelu_tanh", {TFUSE_GELU_TANH}},
        {"sigmoid", {TFUSE_SIGMOID}},
        {"tanh", {TFUSE_TANH}},
        {"hard_sigmoid", {TFUSE_HARD_SIGMOID, 1.0F / 6, 0.5F}},
        {"hard_swish", {TFUSE_HARD_SWISH, 1.0F / 6, 0.5F}},
    };
    const char *name = tfuse_setting_text(b, key, fallback);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0) return known[i].activation;
    b->failed =
        !tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s is \"%s\", which is not a known activation", key, name);
    return known[0].activation;
}
