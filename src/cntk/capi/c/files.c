/* Saves and restores. The description holds a model file, and saving puts the weights in place of its arrays.
 *
 * A file is the protobuf message of `formats/schema.py`: a checksum field, the model, and one field with the learner's
 * state. Nothing in a file is trusted before all of it has been checked.
 */
#include <errno.h>

#include "shell.h"

static const char checksum_field[] = "\x7a\x09" "crc32";
enum { CHECKSUM_AT = sizeof checksum_field - 1, BODY_AT = CHECKSUM_AT + 4, LEARNER_FIELD = 14, KIND_BYTES = 4, MOST_DEPTH = 100 };
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };

typedef struct { const uint8_t *at, *end; } bytes;

/* What a walk through a file finds. `structure` is a hash of its operations and of the shapes of its arrays. */
typedef struct {
    bytes *arrays, learner;
    int64_t count, capacity;
    uint64_t structure;
} contents;

/* CRC-32, eight bytes at a time: `table[k]` is for a byte with k more after it. */
static uint32_t checksum(const uint8_t *at, const uint8_t *end) {
    uint32_t table[8][256], crc = ~0u;
    for (uint32_t i = 0; i < 256; i++) {
        for (uint32_t k = 0, x = i; k < 8; table[k++][i] = x)
            for (int bit = 0; bit < 8; bit++) x = x >> 1 ^ (x & 1 ? 0xEDB88320u : 0);
    }
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) crc ^= table[7 - k][word >> 8 * k & 255];
    }
    while (at < end) crc = crc >> 8 ^ table[0][(crc ^ *at++) & 255];
    return ~crc;
}

static void mix(contents *found, bytes part) {
    while (part.at < part.end) found->structure = (found->structure ^ *part.at++) * 0x100000001B3u;
}

static bool read_varint(bytes *in, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && in->at < in->end; shift += 7) {
        *value |= (uint64_t)(*in->at & 127) << shift;
        if (*in->at++ < 128) return true;
    }
    return false;
}

/* The next field. Its number is 0 unless it is one with a length. */
static bool read_field(bytes *in, uint64_t *number, bytes *content) {
    uint64_t tag, size;
    if (!read_varint(in, &tag)) return false;
    *number = tag % 8 == SIZED ? tag / 8 : 0;
    switch (tag % 8) {
    case VARINT: return read_varint(in, &size);
    case FIXED32: size = 4; break;
    case FIXED64: size = 8; break;
    case SIZED: if (read_varint(in, &size)) break; return false;
    default: return false;
    }
    if (size > (uint64_t)(in->end - in->at)) return false;
    *content = (bytes){in->at, in->at + size};
    in->at += size;
    return true;
}

typedef enum { OTHER, DICTIONARY, ENTRY, VALUE, VECTOR, ARRAY, NUMBERS, MESSAGES } message;
/* The fields on the way to the numbers of an array. */
static const message inner[MESSAGES][LEARNER_FIELD] = {
    [DICTIONARY] = {[2] = ENTRY},
    [ENTRY] = {[2] = VALUE},
    [VALUE] = {[11] = VECTOR, [12] = DICTIONARY, [13] = ARRAY},
    [VECTOR] = {[1] = VALUE},
    [ARRAY] = {[4] = NUMBERS, [5] = NUMBERS},
};

static bool walk(bytes in, message type, int depth, contents *found) {
    while (in.at < in.end) {
        uint64_t number;
        bytes content = {0, 0};
        if (depth > MOST_DEPTH || !read_field(&in, &number, &content)) return false;
        if (type == ENTRY && number == 1 && content.end - content.at == 2 && !memcmp(content.at, "op", 2)) mix(found, in);
        if (type == ARRAY && number == 3) mix(found, content);
        if (type == NUMBERS && number == 1 && found->count++ < found->capacity) found->arrays[found->count - 1] = content;
        if (depth == 0 && number == LEARNER_FIELD) found->learner = content;
        message next = number < LEARNER_FIELD ? inner[type][number] : OTHER;
        if (next != OTHER && !walk(content, next, depth + 1, found)) return false;
    }
    return true;
}

/* The caller frees `found->arrays`, whatever the status. */
static cntk_status survey(cntk_model *model, bytes file, const char *path, contents *found) {
    *found = (contents){.capacity = model->plan->file_arrays.count};
    if (!(found->arrays = calloc((size_t)found->capacity + 1, sizeof(bytes)))) return no_memory();
    return walk(file, DICTIONARY, 0, found) ? CNTK_OK : fail(CNTK_BAD_FILE, "cannot restore '%s': it is damaged", path);
}

static bytes own_file(cntk_model *model) {
    const uint8_t *start = ITEMS(model, uint8_t, model->plan->file);
    return (bytes){start, start + model->plan->file.count};
}

static size_t size_of(const array *x) { return (size_t)(x->count * x->width); }

/* The learner's field holds its kind, and then its arrays. */
static size_t learner_size(cntk_model *model) {
    size_t size = KIND_BYTES;
    EACH(model, int64_t, number, model->plan->learner_arrays) size += size_of(model->arrays + *number);
    return size;
}

static const uint8_t *take(array *x, const uint8_t *from) {
    memcpy(x->data, from, size_of(x));
    mark_written(x);
    return from + size_of(x);
}

/* Numbers that are compiled in have no array, and must be the same. */
static bool same_network(cntk_model *model, const contents *own, const contents *found) {
    if (found->count != own->count || found->structure != own->structure) return false;
    for (int64_t i = 0; i < own->count; i++) {
        bytes ours = own->arrays[i], theirs = found->arrays[i];
        if (ours.end - ours.at != theirs.end - theirs.at) return false;
        bool compiled_in = ITEMS(model, int64_t, model->plan->file_arrays)[i] == NONE;
        if (compiled_in && memcmp(ours.at, theirs.at, (size_t)(ours.end - ours.at))) return false;
    }
    return true;
}

static bool same_learner(cntk_model *model, bytes field) {
    return (size_t)(field.end - field.at) == learner_size(model) && !memcmp(field.at, &model->plan->learner_kind, KIND_BYTES);
}

static cntk_status adopt(cntk_model *model, const contents *own, const contents *found, const char *path) {
    bool with_learner = found->learner.at && model->programs.count == PROGRAMS;
    if (!same_network(model, own, found)) return fail(CNTK_BAD_FILE, "cannot restore '%s': it holds another network", path);
    if (with_learner && !same_learner(model, found->learner))
        return fail(CNTK_BAD_FILE, "cannot restore '%s': it holds the state of another kind of learner", path);
    const bytes *numbers = found->arrays;
    EACH(model, int64_t, number, model->plan->file_arrays) {
        if (*number != NONE) take(model->arrays + *number, numbers->at);
        numbers++;
    }
    if (with_learner) {
        const uint8_t *state = found->learner.at + KIND_BYTES;
        EACH(model, int64_t, number, model->plan->learner_arrays) state = take(model->arrays + *number, state);
    }
    model->has_gradients = false;
    return cntk_reset(model, -1);
}

static cntk_status restore(cntk_model *model, bytes file, const char *path) {
    contents own = {0}, found = {0};
    cntk_status status = survey(model, own_file(model), path, &own);
    if (!status) status = survey(model, file, path, &found);
    if (!status) status = adopt(model, &own, &found, path);
    free(own.arrays);
    free(found.arrays);
    return status;
}

static cntk_status restore_stream(cntk_model *model, FILE *stream, const char *path) {
    uint8_t header[BODY_AT];
    bool has_header = fread(header, BODY_AT, 1, stream) && !memcmp(header, checksum_field, CHECKSUM_AT);
    if (!has_header && !ferror(stream)) return fail(CNTK_BAD_FILE, "cannot restore '%s': it is not a model that Reknit saved", path);
    if (!has_header || fseek(stream, 0, SEEK_END)) return fail(CNTK_BAD_FILE, "cannot read '%s': %s", path, strerror(errno));
    long size = ftell(stream) - BODY_AT;
    if (size <= 0 || size > INT32_MAX) return fail(CNTK_BAD_FILE, "cannot restore '%s': it is damaged", path);
    uint8_t *body = malloc((size_t)size);
    if (!body) return no_memory();
    bool intact = !fseek(stream, BODY_AT, SEEK_SET) && fread(body, (size_t)size, 1, stream)
        && !memcmp(header + CHECKSUM_AT, &(uint32_t){checksum(body, body + size)}, 4);
    cntk_status status = intact ? restore(model, (bytes){body, body + size}, path)
                                : fail(CNTK_BAD_FILE, "cannot restore '%s': it is truncated or damaged", path);
    free(body);
    return status;
}

cntk_status cntk_restore(cntk_model *model, const char *path) {
    NEED(model);
    NEED(path);
    FILE *stream = fopen(path, "rb");
    if (!stream) return fail(CNTK_BAD_FILE, "cannot read '%s': %s", path, strerror(errno));
    cntk_status status = restore_stream(model, stream, path);
    fclose(stream);
    return status;
}

static uint8_t *put_learner(cntk_model *model, uint8_t *end) {
    size_t size = learner_size(model);
    *end++ = LEARNER_FIELD * 8 + SIZED;
    for (; size >= 128; size >>= 7) *end++ = (uint8_t)(size | 128);
    *end++ = (uint8_t)size;
    memcpy(end, &model->plan->learner_kind, KIND_BYTES);
    end += KIND_BYTES;
    EACH(model, int64_t, number, model->plan->learner_arrays) {
        memcpy(end, model->arrays[*number].data, size_of(model->arrays + *number));
        end += size_of(model->arrays + *number);
    }
    return end;
}

/* Writes a whole file to `out`, and gives its end. */
static uint8_t *fill(cntk_model *model, const contents *own, uint8_t *out) {
    bytes file = own_file(model);
    memcpy(out, file.at, (size_t)(file.end - file.at));
    const bytes *place = own->arrays;
    EACH(model, int64_t, number, model->plan->file_arrays) {
        if (*number != NONE) memcpy(out + (place->at - file.at), model->arrays[*number].data, (size_t)(place->end - place->at));
        place++;
    }
    uint8_t *end = out + (file.end - file.at);
    if (model->programs.count == PROGRAMS) end = put_learner(model, end);
    memcpy(out + CHECKSUM_AT, &(uint32_t){checksum(out + BODY_AT, end)}, 4);
    return end;
}

cntk_status cntk_save(cntk_model *model, const char *path) {
    NEED(model);
    NEED(path);
    contents own = {0};
    uint8_t *out = malloc((size_t)model->plan->file.count + learner_size(model) + 16);
    cntk_status status = out ? survey(model, own_file(model), path, &own) : no_memory();
    if (!status && !replace_file(path, out, (size_t)(fill(model, &own, out) - out)))
        status = fail(CNTK_BAD_FILE, "cannot write '%s': %s", path, strerror(errno));
    free(own.arrays);
    free(out);
    return status;
}
