#pragma once

#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/conv.h>
#include <reelgrad/nn/dropout.h>
#include <reelgrad/nn/grad_cam.h>
#include <reelgrad/nn/gradcheck.h>
#include <reelgrad/nn/init.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/nn/loss.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/nn/module.h>
#include <reelgrad/nn/normalization.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/nn/reshape.h>
#include <reelgrad/nn/sequential.h>
