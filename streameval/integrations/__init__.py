"""One module per framework or engine. Each imports its library, which the extra of that name installs."""
