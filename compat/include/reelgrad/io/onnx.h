#include <reelgrad/onnx/export.h>
