#pragma once

#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/clip.h>
#include <reelgrad/optim/data_parallel.h>
#include <reelgrad/optim/optimizer.h>
#include <reelgrad/optim/process_group.h>
#include <reelgrad/optim/schedule.h>
