#pragma once

#include <reelgrad/io/safetensors.h>
