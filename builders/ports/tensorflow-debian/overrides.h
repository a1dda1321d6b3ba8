// Comes before each of TensorFlow's files.
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/register_types.h"

// Of two kernels for one op, TensorFlow takes the one with the higher priority.
#undef REGISTER_KERNEL_BUILDER
#define REGISTER_KERNEL_BUILDER(builder, ...) \
  REGISTER_KERNEL_BUILDER_IMPL(builder.Priority(1), false, __VA_ARGS__)

// Only float is compiled. The published kernels serve the other types.
#undef TF_CALL_bfloat16
#undef TF_CALL_double
#undef TF_CALL_half
#undef TF_CALL_int16
#undef TF_CALL_int32
#undef TF_CALL_int64
#undef TF_CALL_COMPLEX_TYPES
#undef TF_CALL_INTEGRAL_TYPES
#define TF_CALL_bfloat16(m)
#define TF_CALL_double(m)
#define TF_CALL_half(m)
#define TF_CALL_int16(m)
#define TF_CALL_int32(m)
#define TF_CALL_int64(m)
#define TF_CALL_COMPLEX_TYPES(m)
#define TF_CALL_INTEGRAL_TYPES(m)
