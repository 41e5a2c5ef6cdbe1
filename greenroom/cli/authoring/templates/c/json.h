// Finds values in a JSON text, without copying or allocating.
//
// A value is a pointer to its first character, or NULL if there is none. The text is taken to be
// as Greenroom sends it: valid, and without whitespace between values.

#include <stdlib.h>
#include <string.h>

// The character after a value.
static const char *json_end(const char *at) {
    for (int depth = 0; *at; at++) {
        if (*at == '"') {
            for (at++; *at != '"'; at++) at += *at == '\\';
        } else if (*at == '{' || *at == '[') {
            depth++;
        } else if (depth == 0 && strchr(",:]}", *at)) {
            break;
        } else if (*at == '}' || *at == ']') {
            depth--;
        }
    }
    return at;
}

// An array's first item.
static const char *json_first(const char *array) {
    return array && array[0] == '[' && array[1] != ']' ? array + 1 : NULL;
}

// The item after this one.
static const char *json_next(const char *item) {
    const char *end = json_end(item);
    return *end == ',' ? end + 1 : NULL;
}

// The value of an object's member. The name must need no escapes.
static const char *json_member(const char *object, const char *name) {
    if (!object || object[0] != '{' || object[1] == '}') return NULL;
    size_t length = strlen(name);
    for (const char *key = object + 1; key;) {
        const char *value = json_end(key) + 1;
        if ((size_t)(value - key) == length + 3 && !strncmp(key + 1, name, length)) return value;
        key = json_next(value);
    }
    return NULL;
}

static long long json_integer(const char *value, long long otherwise) {
    return value ? strtoll(value, NULL, 10) : otherwise;
}
