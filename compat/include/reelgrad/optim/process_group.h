#include <reelgrad/distributed/process_group.h>
