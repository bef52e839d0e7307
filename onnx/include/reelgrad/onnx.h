#pragma once

#include <reelgrad/onnx/export.h>
