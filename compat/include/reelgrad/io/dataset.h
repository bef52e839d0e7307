#include <reelgrad/data/dataset.h>
