<domain type='kvm'>
  <name>vm</name>
  <uuid>11111111-2222-3333-4444-555555555555</uuid>
  <metadata>
    <gpuvm:ownership xmlns:gpuvm="urn:gpuvm:domain" version="5" uuid="11111111222233334444555555555555">
      <gpuvm:share gpus="0000:81:00.0" memory="8589934592" file="2147483648">
        <gpuvm:setting path="maxMemory" added="yes">
          <gpuvm:value of="slots" is="1"/>
          <gpuvm:value of="unit" is="KiB"/>
          <gpuvm:value of="#text" is="6291456"/>
        </gpuvm:setting>
      </gpuvm:share>
    </gpuvm:ownership>
  </metadata>
  <maxMemory slots='1' unit='KiB'>6291456</maxMemory>
  <memory unit='KiB'>6291456</memory>
  <devices>
    <memory model='nvdimm' access='shared'>
      <source>
        <path>/run/gpuvm-share/memory/11111111-2222-3333-4444-555555555555</path>
      </source>
      <target>
        <size unit='KiB'>2097152</size>
      </target>
    </memory>
  </devices>
</domain>
