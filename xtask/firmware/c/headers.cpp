// The headers are C++ too, and their functions link from it.

#include "2nd-model.v1.h"
#include "wake_word.h"

extern "C" int run_from_cpp(wake_word_model *model) {
    constexpr size_t shape[] = WAKE_WORD_INPUT_0_SHAPE;
    static_assert(sizeof shape == WAKE_WORD_INPUT_0_RANK * sizeof(size_t), "the shape has a size for each axis");
    return wake_word_run(model);
}
