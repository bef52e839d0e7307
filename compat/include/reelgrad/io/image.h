#include <reelgrad/data/image.h>
