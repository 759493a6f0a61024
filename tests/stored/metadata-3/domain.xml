<domain type='kvm'>
  <name>vm</name>
  <uuid>11111111-2222-3333-4444-555555555555</uuid>
  <metadata>
    <gpuvm:ownership xmlns:gpuvm="urn:gpuvm:domain" version="3" uuid="11111111222233334444555555555555" numa="yes" hide-kvm="yes">
      <gpuvm:device address="0000:05:00.0" id="10de:22a3" class="068000" role="fabric" hot-plug="yes"/>
      <gpuvm:port index="1" slot="16" kind="expander"/>
      <gpuvm:port index="2" slot="3" bus="1" function="2" reserved="yes"/>
      <gpuvm:setting path="cpu/maxphysaddr">
        <gpuvm:value of="bits" is="42" was="41"/>
        <gpuvm:value of="limit"/>
      </gpuvm:setting>
      <gpuvm:setting path="cpu/feature[name=pdpe1gb]" added="yes">
        <gpuvm:value of="policy" is="require"/>
      </gpuvm:setting>
      <gpuvm:argument option="-fw_cfg" value="opt/ovmf/X-PciMmio64Mb,string=524288" was="opt/ovmf/X-PciMmio64Mb,string=1"/>
    </gpuvm:ownership>
  </metadata>
</domain>
