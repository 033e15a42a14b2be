// What every call must do, whatever its operator.
#ifndef V4D_FUZZ_TRIAL_H
#define V4D_FUZZ_TRIAL_H

#include "vis4d_ops.h"

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

_Noreturn void fail(const char *file, int line, const char *what);

typedef v4d_status call_function(const v4d_host *host, void *arguments);

/// Makes the call on one worker, then with one allocation refused, then on more workers. Requires
/// that a failure changes no tensor and leaks nothing, that only a mistake is refused, and that a
/// success writes all of its outputs and nothing else, the same bits each time. `checked` is what
/// the operator's v4d_check_* said. True if the outputs hold results.
bool passes_trial(call_function *call, void *arguments, v4d_status checked);

/// For an enumeration of `count` values: now and then one that it lacks, noted as a mistake.
int draw_enumerator(int count);

/// The pointer, or now and then NULL, noted as a mistake.
void *mostly(void *pointer);

#endif
