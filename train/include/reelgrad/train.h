#pragma once

#include <reelgrad/train/classifier.h>
#include <reelgrad/train/diagnostics.h>
#include <reelgrad/train/evaluation.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/starting_point.h>
#include <reelgrad/train/train.h>
#include <reelgrad/train/training_step.h>
