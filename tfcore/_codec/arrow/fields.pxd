cpdef object read_requested_field(object capsule)
cpdef object make_export_error(str description, object requested)
