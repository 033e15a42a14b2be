"""What every operator needs: the compiled libraries, devices, threads and arrays."""
