#include <reelgrad/data/data_loader.h>
