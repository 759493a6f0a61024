#include "engine/observe/model_names.hpp"

#include "gpuvm/nvidia/cards.hpp"

namespace gpuvm {

void name_unknown_models(Host& host) {
    for (auto& [address, device] : host.devices) {
        if (const nvidia::Model* model = nvidia::model_of(device.id);
            model != nullptr && !device.model && device.pci_class.is_display()) {
            device.model = model->name;
        }
    }
}

} // namespace gpuvm
