#include <reelgrad/data/preprocessing.h>
