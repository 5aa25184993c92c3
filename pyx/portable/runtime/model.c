/* A model exported by packgrad. This is the only file to compile: everything that it includes is
 * static, so that several models can share a firmware. */
#include "packgrad_runtime/requirements.h"

#include "packgrad_model.h"

/* Fusing a product into a sum skips a rounding, and so changes what is learned. GCC ignores the
 * standard's pragma. Its own covers every function below alike, so they still inline each other. */
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas" /* not every target has float_control */
#pragma float_control(precise, on, push)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#include "packgrad_runtime/tape.h"

#include "packgrad_runtime/tables.h"

#include "packgrad_runtime/codec.h"

#include "packgrad_runtime/funnel.h"

#include "packgrad_runtime/tiles.h"

#include "packgrad_runtime/routes.h"

#include "packgrad_runtime/start.h"

#include "packgrad_runtime/blob.h"
#include "packgrad_runtime/running.h"

/* PARTS */

/* A file that includes this one goes on with its own settings. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT DEFAULT
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined(__GNUC__)
#pragma GCC pop_options
#else
#pragma STDC FP_CONTRACT DEFAULT
#endif
