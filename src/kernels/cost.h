/* A model of the time that a tiling takes. */
#ifndef INGOT_KERNELS_COST_H
#define INGOT_KERNELS_COST_H

#include "kernels/tiling.h"

/* Of one thread. */
double cost_registers(const Problem *problem, const Tiling *tiling, const Tile *tile, const Target *target);

/* In cycles, for a tiling that fits the device. */
double cost_estimate(const Problem *problem, const Tiling *tiling, const Tile *tile, const Target *target);

#endif
