#include <reelgrad/data/data_files.h>
