#include <reelgrad/distributed/data_parallel.h>
