#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

typedef struct ceiling_call {
    v4d_ceiling ceiling;
    int64_t amount;
    void *memory;
} ceiling_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const ceiling_call *c = arguments;
    return v4d_run_ceiling(host, c->ceiling, c->amount, c->memory);
}

void fuzz_ceiling(void) {
    ceiling_call c = {.ceiling = (v4d_ceiling)draw_enumerator(5)};
    int64_t budget = 1 << 18;
    const int64_t rows = draw_size(&budget), columns = draw_size(&budget);
    const role use = c.ceiling == V4D_MEMORY_FILLS ? OVERWRITTEN : READ;
    draw_output(SIZES(rows, columns), (DLDataType){kDLUInt, 8, 1}, use);
    const tensor *room = &tensors.at[0];
    // The call takes bare memory, and would fill a tensor's gaps too.
    if (room->role != use || room->bytes != (size_t)(room->stored * room->item_bytes)) {
        return;
    }
    c.memory = mostly(room->memory);
    c.amount = mostly(&c) ? (int64_t)room->bytes : -1;
    passes_trial(call, &c, (v4d_status){.code = V4D_OK});
}
