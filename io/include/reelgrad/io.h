#pragma once

#include <reelgrad/io/printable.h>
#include <reelgrad/io/safetensors.h>
