#include <reelgrad/train/train.h>
