#include "vis4d_ops.h"

#include <gtest/gtest.h>

#include <iostream>

int main(int argc, char **argv) {
    testing::InitGoogleTest(&argc, argv);
    v4d_info info{};
    const v4d_status status = v4d_get_info(&info);
    if (status.code == V4D_UNSUPPORTED) {
        std::cout << status.message << '\n';
        return 77; // CTest's SKIP_RETURN_CODE
    }
    std::cout << "instruction set: " << info.instruction_set << '\n';
    return RUN_ALL_TESTS();
}
