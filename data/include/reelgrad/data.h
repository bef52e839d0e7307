#pragma once

#include <reelgrad/data/data_files.h>
#include <reelgrad/data/data_loader.h>
#include <reelgrad/data/dataset.h>
#include <reelgrad/data/image.h>
#include <reelgrad/data/preprocessing.h>
