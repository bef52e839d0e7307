#pragma once

#include <reelgrad/distributed/data_parallel.h>
#include <reelgrad/distributed/process_group.h>
