#include "ops/list.h"

static const v4d_family *const families[] = {
#define V4D_FAMILY(name) &v4d_##name##_family,
#include "ops/families.h"
    NULL,
};

const v4d_op *v4d_op_at(int index) {
    for (const v4d_family *const *family = families; *family; family++) {
        for (const v4d_op *op = (*family)->ops; op->name; op++) {
            if (index-- == 0) {
                return op;
            }
        }
    }
    return NULL;
}
