/* Ingot runs ONNX models and users' own kernels on any GPU. This header includes the whole API. */
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

#include "device.h"
#include "model.h"

#endif
