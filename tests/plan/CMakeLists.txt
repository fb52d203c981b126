# tests/test_random_graphs.py gives it the models.
add_executable(check_plan check_plan.c)
target_link_libraries(check_plan ingot_objects)
