<domain type='kvm'>
  <name>vm</name>
  <uuid>11111111-2222-3333-4444-555555555555</uuid>
  <metadata>
    <gpuvm:ownership xmlns:gpuvm="urn:gpuvm:domain" version="2" uuid="11111111222233334444555555555555">
      <gpuvm:device address="0000:c1:00.0" id="10de:1eb8" class="030200" role="card" bind="on-start" force="boot-display memory-short"/>
    </gpuvm:ownership>
  </metadata>
</domain>
