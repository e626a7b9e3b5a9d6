load_from:
  - python_module:
      module_name: example_project.partitioned.definitions
      location_name: partitioned
      working_directory: .
