#pragma once

#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/average.h>
#include <reelgrad/optim/clip.h>
#include <reelgrad/optim/guarded_step.h>
#include <reelgrad/optim/optimizer.h>
#include <reelgrad/optim/plateau.h>
#include <reelgrad/optim/schedule.h>
