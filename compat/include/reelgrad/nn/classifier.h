#include <reelgrad/train/classifier.h>
