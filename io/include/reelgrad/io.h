#pragma once

#include <reelgrad/io/data_files.h>
#include <reelgrad/io/data_loader.h>
#include <reelgrad/io/dataset.h>
#include <reelgrad/io/image.h>
#include <reelgrad/io/onnx.h>
#include <reelgrad/io/preprocessing.h>
#include <reelgrad/io/safetensors.h>
