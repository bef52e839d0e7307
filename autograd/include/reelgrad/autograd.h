#pragma once

#include <reelgrad/autograd/function.h>
#include <reelgrad/autograd/grad.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/autograd/gradcheck.h>
