#pragma once

#include <reelgrad/data/augmentation.h>
#include <reelgrad/data/csv.h>
#include <reelgrad/data/data_files.h>
#include <reelgrad/data/data_loader.h>
#include <reelgrad/data/dataset.h>
#include <reelgrad/data/image.h>
#include <reelgrad/data/preprocessing.h>
#include <reelgrad/data/split.h>
#include <reelgrad/data/tuple_loader.h>
