#include <reelgrad/distributed/mpi.h>
