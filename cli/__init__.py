"""The front ends. They read state through `coordinator.queries`, and change it only through the bus."""
