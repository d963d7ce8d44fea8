/* A streaming model and a second one take turns in one arena, and must give TensorFlow Lite Micro's outputs. */

#include "2nd-model.v1.h"
#include "vectors.h"
#include "wake_word.h"

#define CHECK(condition) do { if (!(condition)) return #condition "\n"; } while (0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The second model has an arena in a link section, which is large enough for both. */
#define ARENA_BYTES MODEL_2ND_MODEL_V1_ARENA_BYTES

int run_from_cpp(wake_word_model *model);
extern char fast_start[], external_start[], external_end[];

static wake_word_model first;
static model_2nd_model_v1_model second;
static uint64_t spare[COUNT(WEIGHTS) + 1];

/* It counts the calls for as long as they come in order. */
static void hook(void *context, size_t layer, int has_ended) {
    size_t *calls = context;
    *calls += *calls == 2 * layer + (size_t)has_ended;
}

static const char *run_second(size_t sample) {
    const size_t in = MODEL_2ND_MODEL_V1_INPUT_0_BYTES, out = MODEL_2ND_MODEL_V1_OUTPUT_0_BYTES;
    __builtin_memcpy(model_2nd_model_v1_input_0(&second), &SECOND_INPUTS[sample * in], in);
    CHECK(model_2nd_model_v1_run(&second) == KEEPDIM_OK);
    CHECK(!__builtin_memcmp(model_2nd_model_v1_output_0(&second), &SECOND_OUTPUTS[sample * out], out));
    return NULL;
}

static const char *take_turns(void *arena) {
    const size_t in = WAKE_WORD_INPUT_0_BYTES, out = WAKE_WORD_OUTPUT_0_BYTES;
    const size_t samples = COUNT(SECOND_INPUTS) / MODEL_2ND_MODEL_V1_INPUT_0_BYTES;
    for (size_t frame = 0; frame < COUNT(FIRST_INPUTS) / in; frame++) {
        size_t calls = 0;
        __builtin_memset(arena, 0x5a, ARENA_BYTES);
        __builtin_memcpy(wake_word_input_0(&first), &FIRST_INPUTS[frame * in], in);
        wake_word_set_hook(&first, frame % 2 ? hook : NULL, &calls);
        CHECK(run_from_cpp(&first) == KEEPDIM_OK);
        CHECK(!__builtin_memcmp(wake_word_output_0(&first), &FIRST_OUTPUTS[frame * out], out));
        CHECK(calls == (frame % 2 ? 2 * WAKE_WORD_LAYER_COUNT : 0));
        const char *failure = run_second(frame % samples);
        if (failure) return failure;
    }
    return NULL;
}

/* Each value lies a quarter of a step from an integer of the first sample, so it must round to that. */
static const char *convert(void) {
    static float reals[MODEL_2ND_MODEL_V1_INPUT_0_SIZE], scores[MODEL_2ND_MODEL_V1_OUTPUT_0_SIZE];
    for (size_t k = 0; k < COUNT(reals); k++)
        reals[k] = ((int8_t)SECOND_INPUTS[k] - SECOND_ZERO_POINT + (k % 2 ? 0.25f : -0.25f)) * (float)SECOND_SCALE;
    CHECK(model_2nd_model_v1_input_0_quantize(&second, reals) == KEEPDIM_OK);
    CHECK(!__builtin_memcmp(model_2nd_model_v1_input_0(&second), SECOND_INPUTS, COUNT(reals)));
    CHECK(model_2nd_model_v1_run(&second) == KEEPDIM_OK);
    CHECK(model_2nd_model_v1_output_0_dequantize(&second, scores) == KEEPDIM_OK);
    for (size_t k = 0; k < COUNT(scores); k++) {
        const int32_t steps = (int8_t)SECOND_OUTPUTS[k] - model_2nd_model_v1_output_0_zero_point(&second);
        CHECK(scores[k] == steps * model_2nd_model_v1_output_0_scale(&second));
    }
    const float beyond[WAKE_WORD_INPUT_0_SIZE] = {1e9f, -1e9f};
    CHECK(wake_word_input_0_quantize(&first, beyond) == KEEPDIM_OK);
    const int8_t *input = wake_word_input_0(&first);
    CHECK(input[0] == 127 && input[1] == -128 && input[2] == FIRST_ZERO_POINT);
    return NULL;
}

static const char *refuse_weights(void) {
    unsigned char *copy = (unsigned char *)spare;
    __builtin_memcpy(copy + 4, WEIGHTS, sizeof WEIGHTS);
    CHECK(model_2nd_model_v1_set_weights(&second, copy + 4, sizeof WEIGHTS) == KEEPDIM_WEIGHTS_MISALIGNED);
    CHECK(model_2nd_model_v1_set_weights(&second, copy, sizeof spare) == KEEPDIM_WEIGHTS_NOT_FOUND);
    CHECK(model_2nd_model_v1_set_weights(&second, NULL, 0) == KEEPDIM_WEIGHTS_NOT_FOUND);
    __builtin_memcpy(copy, WEIGHTS, sizeof WEIGHTS);
    CHECK(model_2nd_model_v1_set_weights(&second, copy, sizeof WEIGHTS - 1) == KEEPDIM_WEIGHTS_TRUNCATED);
    copy[sizeof WEIGHTS / 2] ^= 1;
    CHECK(model_2nd_model_v1_set_weights(&second, copy, sizeof spare) == KEEPDIM_WEIGHTS_DAMAGED);
    copy[8] = 2;
    CHECK(model_2nd_model_v1_set_weights(&second, copy, sizeof spare) == KEEPDIM_WEIGHTS_VERSION);
    return run_second(0);
}

const char *check_models(void) {
    static const char *const layers[] = WAKE_WORD_LAYER_NAMES;
    char *arena = model_2nd_model_v1_arena();
    CHECK(arena == fast_start && external_end - external_start > 100 && COUNT(layers) == WAKE_WORD_LAYER_COUNT);
    CHECK(wake_word_run(&first) == KEEPDIM_BAD_ARENA);
    CHECK(wake_word_init(&first, arena + 4, WAKE_WORD_ARENA_BYTES) == KEEPDIM_BAD_ARENA);
    CHECK(wake_word_init(&first, arena, WAKE_WORD_ARENA_BYTES - 1) == KEEPDIM_BAD_ARENA);
    CHECK(wake_word_run(&first) == KEEPDIM_BAD_ARENA && !wake_word_input_0(&first));
    CHECK(wake_word_init(&first, arena, ARENA_BYTES) == KEEPDIM_OK);
    CHECK(model_2nd_model_v1_init(&second, arena, ARENA_BYTES) == KEEPDIM_OK);
    CHECK(model_2nd_model_v1_run(&second) == KEEPDIM_NO_WEIGHTS);
    CHECK(model_2nd_model_v1_set_weights(&second, WEIGHTS, sizeof WEIGHTS) == KEEPDIM_OK);
    CHECK(WAKE_WORD_INPUT_0_SCALE == FIRST_SCALE && WAKE_WORD_INPUT_0_ZERO_POINT == FIRST_ZERO_POINT);
    CHECK(model_2nd_model_v1_input_0_scale(&second) == SECOND_SCALE);
    CHECK(model_2nd_model_v1_input_0_zero_point(&second) == SECOND_ZERO_POINT);

    const char *failure = take_turns(arena);
    wake_word_reset(&first);
    failure = failure ? failure : take_turns(arena);
    failure = failure ? failure : convert();
    return failure ? failure : refuse_weights();
}
