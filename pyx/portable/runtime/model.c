/* A model exported by packgrad. This is the only file to compile: everything that it includes is
 * static, so that several models can share a firmware. Compile it with -ffp-contract=off, and
 * without -ffast-math, for the bytes that Python computes. */
#include "packgrad_model.h"

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the exported weights are little-endian"
#endif

#include "packgrad_runtime/tape.h"

#include "packgrad_runtime/tables.h"

#include "packgrad_runtime/codec.h"

#include "packgrad_runtime/funnel.h"

#include "packgrad_runtime/blob.h"
#include "packgrad_runtime/training.h"
