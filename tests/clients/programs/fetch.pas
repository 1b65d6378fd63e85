program fetch;

uses fphttpclient;

begin
  Write(TFPHTTPClient.SimpleGet(ParamStr(1)));
end.
