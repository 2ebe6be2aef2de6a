// TensorFlow's own C++ behind a C interface, as an oracle and as a benchmark baseline.
//
// Arguments and results are passed as lists of byte strings ("words"), with numbers in decimal, so
// that no codec under test encodes them. A call is prepared once, which converts its arguments to
// TensorFlow's types, and can then be run for its result or timed.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_handle.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/platform/tensor_coding.h"

namespace {

namespace tf = tensorflow;

struct Arguments {
  const char* data;
  const int64_t* sizes;
  int64_t left;

  std::string Text() {
    std::string word(data, *sizes++);
    data += word.size();
    --left;
    return word;
  }
  int64_t Number() { return std::stoll(Text()); }
};

struct Words {
  std::string data;
  std::vector<int64_t> sizes;

  void Text(std::string_view word) {
    data.append(word);
    sizes.push_back(word.size());
  }
  template <typename T>
  void Number(T value) {
    Text(std::to_string(value));
  }
};

// Runs the operation, frees its result, and returns false if TensorFlow rejected the input.
// It writes the result to `out` unless that is null, as it is in a timed run.
using Body = std::function<bool(Words* out)>;

struct Call {
  Body body;
  Words result;
};

tf::ResourceHandle ReadHandle(Arguments& in) {
  tf::ResourceHandle handle;
  handle.set_device(in.Text());
  handle.set_container(in.Text());
  handle.set_name(in.Text());
  handle.set_hash_code(std::stoull(in.Text()));
  handle.set_maybe_type_name(in.Text());
  std::vector<tf::DtypeAndPartialTensorShape> entries(in.Number());
  for (auto& entry : entries) {
    entry.dtype = static_cast<tf::DataType>(in.Number());
    const int64_t rank = in.Number();
    if (rank < 0) continue;
    std::vector<int64_t> dims(rank);
    for (auto& size : dims) size = in.Number();
    entry.shape = tf::PartialTensorShape(dims);
  }
  handle.set_dtypes_and_shapes(entries);
  return handle;
}

void PutHandle(const tf::ResourceHandle& handle, Words& out) {
  out.Text(handle.device());
  out.Text(handle.container());
  out.Text(handle.name());
  out.Number(handle.hash_code());
  out.Text(handle.maybe_type_name());
  const auto entries = handle.dtypes_and_shapes();
  out.Number(entries.size());
  for (const auto& entry : entries) {
    out.Number(static_cast<int>(entry.dtype));
    out.Number(entry.shape.dims());
    for (int axis = 0; axis < entry.shape.dims(); ++axis) out.Number(entry.shape.dim_size(axis));
  }
}

bool Put(std::string_view word, Words* out) {
  if (out) out->Text(word);
  return true;
}

bool ParseTensor(const std::string& data, tf::Tensor* tensor) {
  tf::TensorProto proto;
  return proto.ParseFromString(data) && tensor->FromProto(proto);
}

Body EncodeStringList(Arguments& in) {
  std::vector<tf::tstring> items;
  while (in.left) items.emplace_back(in.Text());
  return [items = std::move(items)](Words* out) {
    std::string data;
    tf::port::EncodeStringList(items.data(), items.size(), &data);
    return Put(data, out);
  };
}

Body DecodeStringList(Arguments& in) {
  std::string data = in.Text();
  return [data = std::move(data), count = in.Number()](Words* out) {
    std::vector<tf::tstring> items(count);
    if (!tf::port::DecodeStringList(data, items.data(), count)) return false;
    if (out)
      for (const auto& item : items) out->Text(item);
    return true;
  };
}

Body ViewStringList(Arguments& in) {
  std::string data = in.Text();
  return [data = std::move(data), count = in.Number()](Words* out) {
    const auto decoder = tf::port::NewStringListDecoder(data);
    std::vector<uint32_t> sizes(count);
    if (!decoder->ReadSizes(&sizes)) return false;
    for (const uint32_t size : sizes) Put({decoder->Data(size), size}, out);
    return true;
  };
}

Body EncodeHandleList(Arguments& in) {
  std::vector<tf::ResourceHandle> handles;
  while (in.left) handles.push_back(ReadHandle(in));
  return [handles = std::move(handles)](Words* out) {
    std::string data;
    tf::EncodeResourceHandleList(handles.data(), handles.size(),
                                 tf::port::NewStringListEncoder(&data));
    return Put(data, out);
  };
}

Body DecodeHandleList(Arguments& in) {
  std::string data = in.Text();
  return [data = std::move(data), count = in.Number()](Words* out) {
    std::vector<tf::ResourceHandle> handles(count);
    if (!tf::DecodeResourceHandleList(tf::port::NewStringListDecoder(data), handles.data(), count))
      return false;
    if (out)
      for (const auto& handle : handles) PutHandle(handle, *out);
    return true;
  };
}

Body SerializeHandle(Arguments& in) {
  return [handle = ReadHandle(in)](Words* out) { return Put(handle.SerializeAsString(), out); };
}

Body ParseHandle(Arguments& in) {
  return [data = in.Text()](Words* out) {
    tf::ResourceHandle handle;
    if (!handle.ParseFromString(data)) return false;
    if (out) PutHandle(handle, *out);
    return true;
  };
}

Body HandleDebugString(Arguments& in) {
  return [handle = ReadHandle(in)](Words* out) { return Put(handle.DebugString(), out); };
}

Body ReencodeTensor(Arguments& in) {
  std::string data = in.Text();
  return [data = std::move(data), content = in.Number()](Words* out) {
    tf::Tensor tensor;
    if (!ParseTensor(data, &tensor)) return false;
    tf::TensorProto proto;
    content ? tensor.AsProtoTensorContent(&proto) : tensor.AsProtoField(&proto);
    return Put(proto.SerializeAsString(), out);
  };
}

Body TensorDebugString(Arguments& in) {
  tf::Tensor tensor;
  const bool valid = ParseTensor(in.Text(), &tensor);
  return [tensor, valid, count = in.Number()](Words* out) {
    return valid && Put(tensor.DebugString(count), out);
  };
}

Body FindKernels(Arguments& in) {
  std::vector<std::pair<tf::DeviceType, tf::NodeDef>> queries;
  bool valid = true;
  while (in.left) {
    queries.emplace_back(tf::DeviceType(in.Text()), tf::NodeDef());
    valid &= queries.back().second.ParseFromString(in.Text());
  }
  return [queries = std::move(queries), valid](Words* out) {
    for (const auto& [device_type, node] : queries) {
      const tf::KernelDef* kernel_def = nullptr;
      if (!tf::FindKernelDef(device_type, node, &kernel_def, nullptr).ok()) return false;
      if (out) out->Text(kernel_def->SerializeAsString());
    }
    return valid;
  };
}

struct NamedResource : tf::ResourceBase {
  std::string name;
  std::string DebugString() const override { return name; }
};

Body LookUpResources(Arguments& in) {
  auto manager = std::make_shared<tf::ResourceMgr>();
  const std::string container = in.Text();
  std::vector<std::string> names;
  while (in.left) {
    auto* resource = new NamedResource;
    resource->name = names.emplace_back(in.Text());
    manager->Create(container, names.back(), resource).IgnoreError();
  }
  return [manager, container, names = std::move(names)](Words* out) {
    for (const auto& name : names) {
      NamedResource* resource = nullptr;
      if (!manager->Lookup(container, name, &resource).ok()) return false;
      Put(resource->name, out);
      resource->Unref();
    }
    return true;
  };
}

const std::map<std::string_view, Body (*)(Arguments&)> kOperations = {
    {"encode_string_list", EncodeStringList},
    {"decode_string_list", DecodeStringList},
    {"view_string_list", ViewStringList},
    {"encode_handle_list", EncodeHandleList},
    {"decode_handle_list", DecodeHandleList},
    {"serialize_handle", SerializeHandle},
    {"parse_handle", ParseHandle},
    {"handle_debug_string", HandleDebugString},
    {"reencode_tensor", ReencodeTensor},
    {"tensor_debug_string", TensorDebugString},
    {"find_kernels", FindKernels},
    {"look_up_resources", LookUpResources},
};

}  // namespace

extern "C" {

Call* shim_prepare(const char* operation, const char* data, const int64_t* sizes, int64_t count) {
  Arguments in{data, sizes, count};
  return new Call{kOperations.at(operation)(in), {}};
}

// Returns the number of words, or -1 on rejection. They are valid until the next run or free.
int64_t shim_run(Call* call, const char** data, const int64_t** sizes) {
  call->result = {};
  if (!call->body(&call->result)) return -1;
  *data = call->result.data.data();
  *sizes = call->result.sizes.data();
  return call->result.sizes.size();
}

// Returns the seconds that `loops` runs took in total, or -1 if the input was rejected.
double shim_time(Call* call, int64_t loops) {
  const auto start = std::chrono::steady_clock::now();
  while (loops--)
    if (!call->body(nullptr)) return -1;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void shim_free(Call* call) { delete call; }

}  // extern "C"
